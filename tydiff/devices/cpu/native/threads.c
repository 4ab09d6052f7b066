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

typedef struct {
    _Alignas(64) atomic_uint calls;
    atomic_bool asleep;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} Worker;

static struct {
    atomic_bool taken; /* by one caller at a time; the others work alone */
    int hired;
    _Atomic(Batch *) batch;
    atomic_int inside;
    Worker workers[MAX_THREADS]; /* thread 0 is the caller */
} team;

/* Streamed stores are the only ones that another thread could see late. */
static void finish_stores(void) {
#ifdef __SSE__
    __builtin_ia32_sfence();
#endif
}

static void work_on(Batch *batch, int thread) {
    char *scratch = batch->scratch ? batch->scratch + thread * batch->scratch_bytes : NULL;
    for (int turn = 0; turn < batch->threads; turn++) {
        Share *share = &batch->shares[(thread + turn) % batch->threads];
        for (isize task; (task = atomic_fetch_add(&share->next, 1)) < share->end;)
            batch->task(batch->job, task, scratch);
    }
    finish_stores();
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void await_call(Worker *worker, unsigned answered) {
    const int64_t bedtime = nanoseconds() + AWAKE_NANOSECONDS;
    while (worker->calls == answered && nanoseconds() < bedtime) sched_yield();
    if (worker->calls != answered) return;
    pthread_mutex_lock(&worker->lock);
    worker->asleep = true;
    while (worker->calls == answered) pthread_cond_wait(&worker->wake, &worker->lock);
    worker->asleep = false;
    pthread_mutex_unlock(&worker->lock);
}

static void call(Worker *worker) {
    worker->calls++;
    if (!worker->asleep) return;
    pthread_mutex_lock(&worker->lock); /* once this is free, the worker has either seen the call or begun to wait */
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->wake);
}

static void *serve(void *argument) {
    Worker *worker = argument;
    const int thread = (int)(worker - team.workers);
    for (;;) {
        const unsigned answered = worker->calls;
        /* The batch lives on its caller's stack, and the caller doesn't return while anybody is inside. */
        team.inside++;
        Batch *batch = team.batch;
        if (batch && thread < batch->threads) work_on(batch, thread);
        team.inside--;
        await_call(worker, answered);
    }
    return NULL;
}

/* If a thread can't be started, the others take its share. Signals stay with Python's threads. */
static void hire(int count) {
    if (team.hired >= count) return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t id; team.hired < count; team.hired++) {
        Worker *worker = &team.workers[team.hired + 1];
        worker->asleep = false;
        pthread_mutex_init(&worker->lock, NULL);
        pthread_cond_init(&worker->wake, NULL);
        if (pthread_create(&id, NULL, serve, worker)) break;
        pthread_detach(id);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void work_together(Batch *batch) {
    hire(batch->threads - 1);
    team.batch = batch;
    for (int thread = 1; thread < batch->threads && thread <= team.hired; thread++) call(&team.workers[thread]);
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
        finish_stores();
    }
    if (python) PyEval_RestoreThread(python);
    pool_release(batch.scratch);
    return true;
}

int get_threads(void) { return wanted; }

void set_threads(isize count) { wanted = (int)most(1, least(count, MAX_THREADS)); }

/* A forked child inherits no workers. */
static void disband(void) {
    team.taken = false;
    team.hired = 0;
    team.batch = NULL;
    team.inside = 0;
}

int init_threads(void) { return pthread_atfork(NULL, NULL, disband); }
