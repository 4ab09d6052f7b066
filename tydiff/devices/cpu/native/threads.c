/* One team of worker threads, which start when first needed and sleep when idle.
 *
 * Each thread starts on its own share of the tasks, so that successive kernels find their rows in the same cache, and
 * then helps with the others' shares, so that nobody waits for a thread that is slow to wake.
 */
#include "runtime.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum {
    WORK_PER_THREAD = 1 << 15,
    WORK_WORTH_THE_GIL = 1 << 14,
    /* Bridges the Python between two kernels of a step, which is shorter than waking a thread. */
    AWAKE_NANOSECONDS = 200 * 1000,
};

typedef struct {
    _Alignas(64) _Atomic isize next;
    isize end;
} Share;

typedef struct {
    Task *task;
    const void *job;
    char *scratch;
    size_t scratch_bytes;
    int threads;
    Share shares[MAX_THREADS];
} Batch;

static atomic_int wanted = 1;

static struct {
    atomic_bool taken; /* by one caller at a time; the others work alone */
    int workers;
    _Atomic(Batch *) batch;
    atomic_uint generation;
    atomic_int inside, asleep;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} team;

static void work_on(Batch *batch, int thread) {
    char *scratch = batch->scratch ? batch->scratch + thread * batch->scratch_bytes : NULL;
    for (int turn = 0; turn < batch->threads; turn++) {
        Share *share = &batch->shares[(thread + turn) % batch->threads];
        for (isize task; (task = atomic_fetch_add(&share->next, 1)) < share->end;)
            batch->task(batch->job, task, scratch);
    }
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static unsigned await_generation(unsigned seen, bool linger) {
    for (int64_t end = nanoseconds() + AWAKE_NANOSECONDS; linger && team.generation == seen && nanoseconds() < end;)
        sched_yield();
    if (team.generation == seen) {
        pthread_mutex_lock(&team.lock);
        team.asleep++;
        while (team.generation == seen) pthread_cond_wait(&team.wake, &team.lock);
        team.asleep--;
        pthread_mutex_unlock(&team.lock);
    }
    return team.generation;
}

static void *worker(void *argument) {
    int thread = (int)(intptr_t)argument;
    for (unsigned seen = team.generation;;) {
        /* The batch lives on its caller's stack, and the caller doesn't return while anybody is inside. */
        team.inside++;
        Batch *batch = team.batch;
        bool needed = batch ? thread < batch->threads : thread < wanted;
        if (batch && needed) work_on(batch, thread);
        team.inside--;
        seen = await_generation(seen, needed);
    }
    return NULL;
}

/* If a thread can't be started, the others take its share. Signals stay with Python's threads. */
static void hire(int workers) {
    if (team.workers >= workers) return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t id; team.workers < workers; team.workers++) {
        if (pthread_create(&id, NULL, worker, (void *)(intptr_t)(team.workers + 1))) break;
        pthread_detach(id);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void work_together(Batch *batch) {
    hire(batch->threads - 1);
    team.batch = batch;
    team.generation++;
    if (team.asleep) {
        pthread_mutex_lock(&team.lock);
        pthread_mutex_unlock(&team.lock);
        pthread_cond_broadcast(&team.wake);
    }
    work_on(batch, 0);
    team.batch = NULL;
    while (team.inside) sched_yield();
}

int threads_for(double work) {
    int threads = wanted;
    double worth = work / WORK_PER_THREAD;
    return worth >= threads ? threads : worth >= 1 ? (int)worth : 1;
}

bool run_tasks(Task *task, const void *job, isize tasks, double work, size_t scratch_bytes) {
    if (tasks == 0) return true;
    Batch batch;
    batch.task = task, batch.job = job, batch.scratch = NULL;
    batch.threads = (int)least(threads_for(work), tasks);
    batch.scratch_bytes = round_up(scratch_bytes, 64);
    if (scratch_bytes && !(batch.scratch = pool_allocate(batch.threads * batch.scratch_bytes))) {
        PyErr_NoMemory();
        return false;
    }
    PyThreadState *python = work >= WORK_WORTH_THE_GIL ? PyEval_SaveThread() : NULL;
    if (batch.threads > 1 && !atomic_exchange(&team.taken, true)) {
        for (int thread = 0; thread < batch.threads; thread++) {
            atomic_init(&batch.shares[thread].next, tasks * thread / batch.threads);
            batch.shares[thread].end = tasks * (thread + 1) / batch.threads;
        }
        work_together(&batch);
        team.taken = false;
    } else {
        for (isize i = 0; i < tasks; i++) task(job, i, batch.scratch);
    }
    if (python) PyEval_RestoreThread(python);
    pool_release(batch.scratch);
    return true;
}

int get_threads(void) { return wanted; }

void set_threads(isize count) { wanted = (int)most(1, least(count, MAX_THREADS)); }

/* Also the state of a forked child, which inherits no workers. */
static void start_afresh(void) {
    memset(&team, 0, sizeof team);
    pthread_mutex_init(&team.lock, NULL);
    pthread_cond_init(&team.wake, NULL);
}

int init_threads(void) {
    start_afresh();
    return pthread_atfork(NULL, NULL, start_afresh);
}
