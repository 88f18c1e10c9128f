/* A program as the model: it regresses the next bar's return on recent drift, by gradient descent.
 *
 *   drift train DIR BARS.csv TRAIN_ROWS EPOCHS RATE HALF_LIFE
 *   drift predict DIR BARS.csv POSITIONS.csv HALF_LIFE
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENTER 0.1 /* the forecast, in volatilities, that is worth a trade */

typedef struct { double move, drift; } Bar; /* both in volatilities */
typedef struct { int epoch; double weight, best_weight, best_score; } State;

static volatile sig_atomic_t stopping;

static void stop(int number) { stopping = number; }

static FILE *must_open(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        exit(1);
    }
    return file;
}

/* The columns begin with timestamp, open, high, low and close. */
static Bar *read_bars(const char *path, double half_life, long *count) {
    FILE *file = must_open(path, "r");
    char *line = NULL;
    size_t size = 0;
    Bar *bars = NULL;
    double keep = pow(0.5, 1 / half_life), before = 0, variance = 1e-7, drift = 0, close;
    for (*count = 0; getline(&line, &size, file) > 0;) {
        if (sscanf(line, "%*[^,],%*f,%*f,%*f,%lf", &close) != 1) continue; /* the header */
        if (*count % 4096 == 0 && !(bars = realloc(bars, (*count + 4096) * sizeof *bars))) exit(1);
        double change = before ? log(close / before) : 0;
        double move = fmax(-5, fmin(5, change / sqrt(variance)));
        variance = 0.98 * variance + 0.02 * change * change + 1e-14;
        drift = keep * drift + sqrt(1 - keep * keep) * move;
        bars[(*count)++] = (Bar){move, drift};
        before = close;
    }
    free(line);
    fclose(file);
    return bars;
}

static State load(void) {
    State state = {0, 0, 0, INFINITY};
    FILE *file = fopen("state.txt", "r");
    if (file) {
        if (fscanf(file, "%d %lf %lf %lf", &state.epoch, &state.weight, &state.best_weight,
                   &state.best_score) != 4) exit(1);
        fclose(file);
    }
    return state;
}

/* By way of another name, so that a kill leaves a whole file. */
static void save(State state) {
    FILE *file = must_open("state.new", "w");
    fprintf(file, "%d %.17g %.17g %.17g\n", state.epoch, state.weight, state.best_weight,
            state.best_score);
    if (fclose(file) || rename("state.new", "state.txt")) exit(1);
}

static void train(const Bar *bars, long count, long train_rows, int epochs, double rate) {
    State state = load();
    printf("Starting after epoch %d\n", state.epoch);
    while (state.epoch < epochs && !stopping) {
        for (long n = 0; n + 1 < train_rows; n++)
            state.weight += rate * (bars[n + 1].move - state.weight * bars[n].drift) * bars[n].drift;
        double score = 0;
        for (long n = train_rows; n + 1 < count; n++)
            score += pow(bars[n + 1].move - state.weight * bars[n].drift, 2);
        score /= count - train_rows - 1;
        if (score < state.best_score) state.best_score = score, state.best_weight = state.weight;
        printf("{\"epoch\": %d, \"objective\": %.9g}\n", ++state.epoch, score);
        fflush(stdout);
        save(state);
    }
}

static void predict(const Bar *bars, long count, const char *path) {
    FILE *file = must_open(path, "w");
    double weight = load().best_weight;
    int position = 0;
    fputs("position\n", file);
    for (long n = 0; n < count; n++) {
        double forecast = weight * bars[n].drift;
        if (fabs(forecast) > ENTER) position = forecast > 0 ? 1 : -1;
        else if (forecast * position < 0) position = 0;
        fprintf(file, "%d\n", position);
    }
    if (fclose(file)) exit(1);
}

int main(int argc, char **argv) {
    int training = argc == 8 && !strcmp(argv[1], "train");
    if (!training && !(argc == 6 && !strcmp(argv[1], "predict"))) {
        fputs("See the top of drift.c for the arguments.\n", stderr);
        return 2;
    }
    long count;
    signal(SIGTERM, stop);
    Bar *bars = read_bars(argv[3], atof(argv[argc - 1]), &count);
    if (chdir(argv[2])) return 1;
    if (training) train(bars, count, atol(argv[4]), atoi(argv[5]), atof(argv[6]));
    else predict(bars, count, argv[4]);
    free(bars);
    return 0;
}
