// Runs a seeded sequence of memory calls in several threads, and prints a digest of every result,
// error, fault and byte that each one saw. Each thread has addresses of its own, so the digests
// depend on the seed alone.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 1536, THREADS = 3, BRK_PAGES = 600 };

struct worker {
  uint64_t random, digest;
  char *window;
  int file;
};

static int steps;
static char *heap;
static pthread_barrier_t barrier;
// Others wait while a thread forks, since gVisor can lose the protection of pages that come in just then.
static pthread_rwlock_t forking = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static __thread sigjmp_buf on_fault;

static void fault(int signal) { siglongjmp(on_fault, signal); }

static uint64_t below(struct worker *w, uint64_t bound) {
  w->random = w->random * 6364136223846793005u + 1442695040888963407u;
  return (w->random >> 24) % bound;
}

static void note(struct worker *w, uint64_t value) { w->digest = (w->digest ^ value) * 1099511628211u + 1; }

static void note_call(struct worker *w, long result) { note(w, result == -1 ? -errno : result); }

// Both go page by page, so that a fault ends only that page.
static void read_pages(struct worker *w, char *start, long pages) {
  for (volatile long page = 0; page < pages; page++) {
    int signal = sigsetjmp(on_fault, 0);
    uint64_t sum = signal;
    for (int word = 0; !signal && word < PAGE / 8; word++) sum = sum * 31 + ((volatile uint64_t *)(start + page * PAGE))[word];
    note(w, sum);
  }
}

static void write_pages(struct worker *w, char *start, long pages) {
  const int kind = below(w, 5);
  const long place = start - (start >= heap && start <= heap + BRK_PAGES * PAGE ? heap : w->window);
  const uint64_t salt = below(w, 3); // few, so that a page often gets what it once had
  for (volatile long page = 0; page < pages; page++) {
    volatile uint64_t *words = (uint64_t *)(start + page * PAGE);
    if (sigsetjmp(on_fault, 0)) {
      note(w, page);
    } else if (kind == 0) {
      memset((void *)words, 0, PAGE);
    } else if (kind == 1) {
      words[salt] = words[salt];
    } else if (kind == 2) {
      words[page % 512] += page % 7 == 0;
    } else {
      for (int word = 0; word < PAGE / 8; word++) words[word] = place + page * PAGE + word + salt;
    }
  }
}

static void fork_and_compare(struct worker *w, char *start, long pages) {
  uint64_t *answer = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_rwlock_unlock(&forking);
  pthread_rwlock_wrlock(&forking);
  pid_t child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0) {
    nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL); // so that a fold may find both
    write_pages(w, start, pages / 2);
    read_pages(w, start, pages);
    *answer = w->digest;
    _exit(0);
  }
  pthread_rwlock_unlock(&forking);
  pthread_rwlock_rdlock(&forking);
  below(w, 2);
  write_pages(w, start + pages / 3 * PAGE, pages / 2);
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  note(w, status);
  note(w, *answer);
  munmap(answer, PAGE);
}

static void move_break(struct worker *w) {
  long pages = below(w, BRK_PAGES);
  note(w, syscall(SYS_brk, heap + pages * PAGE) - (long)heap);
  read_pages(w, heap, pages);
  long first = below(w, pages + 1);
  write_pages(w, heap + first * PAGE, pages - first);
}

static void step(struct worker *w, int is_first) {
  static const int protections[] = {PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE | PROT_EXEC};
  static const int advice[] = {MADV_DONTNEED, MADV_DONTNEED, MADV_DONTNEED, MADV_DONTFORK, MADV_DOFORK, MADV_DOFORK, MADV_WILLNEED};
  long pages = 1 + below(w, below(w, 3) ? 24 : 640), other_pages = 1 + below(w, 2 * pages < 640 ? 2 * pages : 640);
  char *start = w->window + below(w, PAGES - 640) * PAGE, *other = w->window + below(w, PAGES - 640) * PAGE;
  int protection = protections[below(w, 6)];
  switch (below(w, 20)) {
  case 0:
    note_call(w, (long)mmap(start, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    break;
  case 1:
    note_call(w, (long)mmap(start, (pages % 24 + 1) * PAGE, protection, MAP_PRIVATE | MAP_FIXED, w->file, 0));
    break;
  case 2:
    note_call(w, munmap(start, (pages % 24 + 1) * PAGE));
    break;
  case 3:
    note_call(w, (long)mremap(start, pages * PAGE, other_pages * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, other));
    break;
  case 4:
    note_call(w, munmap(start + pages * PAGE, PAGE * below(w, 8)));
    note_call(w, (long)mremap(start, pages * PAGE, (pages + below(w, 8) - (pages > 3) * 3) * PAGE, 0));
    break;
  case 5:
    note_call(w, mprotect(start, (protection & PROT_WRITE ? pages : pages % 24) * PAGE, protection));
    break;
  case 6:
    note_call(w, madvise(start, pages * PAGE, advice[below(w, 7)]));
    break;
  case 7:
    fork_and_compare(w, start, pages);
    break;
  case 8: // the Sentry writes the word
    note_call(w, syscall(SYS_futex, start, FUTEX_WAKE_OP_PRIVATE, 1, 1, other, FUTEX_OP(FUTEX_OP_ADD, 5, FUTEX_OP_CMP_EQ, 0)));
    note_call(w, syscall(SYS_futex, other, below(w, 2) ? FUTEX_WAIT : FUTEX_WAIT_PRIVATE, 5, &(struct timespec){.tv_nsec = 1000}, 0, 0));
    break;
  case 9:
    note_call(w, pread(w->file, start + 100, pages * PAGE, 0));
    break;
  case 10: {
    int copy = memfd_create("copy", 0);
    uint64_t words[PAGE / 8];
    note_call(w, write(copy, start, pages * PAGE));
    for (off_t at = 0; pread(copy, words, PAGE, at) == PAGE; at += PAGE) note(w, words[0] + words[at / PAGE % 512]);
    close(copy);
    break;
  }
  case 11:
    if (is_first) move_break(w);
    break;
  case 12 ... 15:
    read_pages(w, start, pages);
    break;
  default:
    write_pages(w, start, pages);
  }
}

static struct worker workers[THREADS];

static void *work(void *argument) {
  struct worker *w = argument;
  w->file = memfd_create("data", 0);
  for (uint64_t word = 0; word < 24 * PAGE / 8; word += 64) note_call(w, pwrite(w->file, &word, 8, word * 8));
  note_call(w, (long)mmap(w->window, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
  for (int done = 0; done < steps; done++) {
    if (done % 50 == 0) pthread_barrier_wait(&barrier); // some wait on a futex while its page moves
    pthread_rwlock_rdlock(&forking);
    step(w, w == workers);
    pthread_rwlock_unlock(&forking);
  }
  pthread_barrier_wait(&barrier);
  read_pages(w, w->window, PAGES);
  return NULL;
}

int main(int count, char **arguments) {
  if (count != 3) return 2;
  steps = atoi(arguments[2]);
  struct sigaction action = {.sa_handler = fault, .sa_flags = SA_NODEFER};
  sigaction(SIGSEGV, &action, NULL);
  sigaction(SIGBUS, &action, NULL);
  pthread_barrier_init(&barrier, NULL, THREADS);
  printf("digests"); // malloc has taken what it wants of the break, once this and the first thread are made
  pthread_t threads[THREADS];
  for (long i = THREADS - 1; i >= 0; i--) {
    workers[i] = (struct worker){.random = atol(arguments[1]) * THREADS + i, .window = (char *)0x200000000000 + (i << 32)};
    if (i == 0) heap = (char *)((syscall(SYS_brk, 0) + PAGE - 1) / PAGE * PAGE);
    pthread_create(&threads[i], NULL, work, &workers[i]);
  }
  for (int i = 0; i < THREADS; i++) {
    pthread_join(threads[i], NULL);
    printf(" %016lx", workers[i].digest);
  }
  return 0;
}
