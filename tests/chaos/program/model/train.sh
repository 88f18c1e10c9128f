# Trains for a moment in each epoch, and resumes from `saved/latest`, a link that moves in one step.
set -e
mkdir -p saved
epoch=$(cat saved/latest/.epoch 2>/dev/null || echo 0)
while [ "$epoch" -lt "$2" ]; do
    epoch=$((epoch + 1))
    sleep 0.1
    echo "epoch $epoch loss=$(($3 * $(cat built) % 31 + 100 / epoch))"
    seq "$3" > "$1/table"
    mkdir -p "saved/$epoch"
    echo "$epoch" > "saved/$epoch/.epoch"
    ln -sfn "$epoch" next
    mv -T next saved/latest
done
