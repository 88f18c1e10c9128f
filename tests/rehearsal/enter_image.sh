#!/bin/sh
# Usage: enter_image.sh LAYERS CHANGES SCRATCH COMMAND...
# Runs COMMAND as the first process of a root made of LAYERS (top first, colons between), writing
# to CHANGES. Only for fresh mount and PID namespaces, with which every mount here disappears.
set -eu
layers=$1 changes=$2 scratch=$3
shift 3
[ $$ -eq 1 ] || { echo "$0 must be the first process of a new PID namespace" >&2; exit 1; }

mkdir -p "$changes" "$scratch/work" "$scratch/root"
# Without "volatile", the end of each pod would wait for the whole disk to be flushed.
mount -t overlay overlay -o "volatile,lowerdir=$layers,upperdir=$changes,workdir=$scratch/work" \
    "$scratch/root"
cd "$scratch/root"

mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
    touch "dev/$device"
    mount --bind "/dev/$device" "dev/$device"
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

if [ -n "${VOLUME:-}" ]; then
    mkdir -p "$VOLUME" ".$MOUNT"
    mount --bind "$VOLUME" ".$MOUNT"
fi

pivot_root . mnt
cd /
umount --lazy /mnt
exec /usr/bin/tini -- "$@"
