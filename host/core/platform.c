#include "core/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/vfs.h>
#include <unistd.h>

bool rille_executable_path(char *path) {
  return realpath("/proc/self/exe", path) != NULL;
}

static bool read_line(const char *folder, const char *name, char *line, int size) {
  char path[PATH_MAX + 64];
  snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (file == NULL) {
    return false;
  }
  const bool found = fgets(line, size, file) != NULL;
  fclose(file);
  return found;
}

/* Lowers `count` to a quota of `quota` microseconds in each `period`; "max" and -1 are none. */
static int within_quota(int count, const char *quota, const char *period) {
  const long allowed = strtol(quota, NULL, 10);
  const long each = strtol(period, NULL, 10);
  if (allowed <= 0 || each <= 0 || allowed / each >= count) {
    return count;
  }
  return (int)((allowed + each - 1) / each);
}

/* A quota on any group above ours binds too. `line` is a line of /proc/self/cgroup. */
static int within_group(int count, char *line) {
  line[strcspn(line, "\n")] = '\0';
  char *group = strchr(line, '/');
  const bool version_2 = strncmp(line, "0::", 3) == 0;
  if (group == NULL || !(version_2 || strstr(line, ":cpu,") || strstr(line, ":cpu:"))) {
    return count;
  }
  for (;;) {
    char folder[PATH_MAX + 8];
    char quota[64];
    char period[64];
    snprintf(folder, sizeof folder, "%s%s", version_2 ? "" : "/cpu", group);
    if (read_line(folder, "cpu.max", quota, sizeof quota)) {
      count = within_quota(count, quota, quota + strcspn(quota, " "));
    } else if (read_line(folder, "cpu.cfs_quota_us", quota, sizeof quota) &&
               read_line(folder, "cpu.cfs_period_us", period, sizeof period)) {
      count = within_quota(count, quota, period);
    }
    char *last = strrchr(group, '/');
    if (last == NULL) {
      return count;
    }
    *last = '\0';
  }
}

int rille_usable_processors(void) {
  cpu_set_t allowed;
  int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (groups != NULL) {
    char line[PATH_MAX];
    while (fgets(line, sizeof line, groups) != NULL) {
      count = within_group(count, line);
    }
    fclose(groups);
  }
  return count;
}

static const size_t huge_page = (size_t)2 << 20U;

void *rille_map_memory(size_t bytes) {
  /* Only aligned ranges get huge pages, so map more and trim. */
  char *mapped =
      mmap(NULL, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    return NULL;
  }
  const size_t lead = (huge_page - (uintptr_t)mapped % huge_page) % huge_page;
  munmap(mapped, lead);
  munmap(mapped + lead + bytes, huge_page - lead);
  madvise(mapped + lead, bytes, MADV_HUGEPAGE);
  return mapped + lead;
}

void rille_unmap_memory(void *memory, size_t bytes) {
  munmap(memory, bytes);
}

void rille_signal_when_orphaned(int number) {
  prctl(PR_SET_PDEATHSIG, number);
}

uint64_t rille_processor_set(void) {
  cpu_set_t allowed = {0};
  uint64_t number = 0;
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (size_t processor = 0; processor < CPU_SETSIZE; processor++) {
    number = CPU_ISSET(processor, &allowed) ? number * 1000003 + processor + 1 : number;
  }
  return number;
}

int rille_nameless_file(size_t bytes) {
  const int file = memfd_create("rille", MFD_CLOEXEC);
  if (file >= 0 && ftruncate(file, (off_t)bytes) != 0) {
    close(file);
    return -1;
  }
  return file;
}

int rille_local_socket(const char *name, bool listens) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.100s", name);
  const socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
  const struct sockaddr *at = (struct sockaddr *)&address;
  const int made = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (made < 0 || (listens ? bind(made, at, size) == 0 && listen(made, SOMAXCONN) == 0
                           : connect(made, at, size) == 0)) {
    return made;
  }
  const int cause = errno;
  close(made);
  errno = cause;
  return -1;
}

bool rille_is_own_user(int connection) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

bool rille_copy_with_process(int process, void *here, const struct iovec *there, size_t bytes,
                             bool writes) {
  const struct iovec local = {here, bytes};
  return (writes ? process_vm_writev : process_vm_readv)(process, &local, 1, there, 1, 0) ==
         (ssize_t)bytes;
}

int rille_thread_id(void) {
  static _Thread_local int id;
  if (id == 0) {
    id = gettid();
  }
  return id;
}

bool rille_may_be_copying(int process, int thread) {
  char text[128];
  snprintf(text, sizeof text, "/proc/%d/task/%d/stat", process, thread);
  const int file = open(text, O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    return false;
  }
  const ssize_t size = read(file, text, sizeof text - 1);
  close(file);
  text[size > 0 ? size : 0] = '\0';
  const char *state = strrchr(text, ')'); /* it follows the thread's name */
  return state != NULL && (strncmp(state, ") R", 3) == 0 || strncmp(state, ") D", 3) == 0);
}

void rille_describe_host(char *text, size_t size) {
  char name[HOST_NAME_MAX + 1] = "";
  char boot[64] = "";
  struct stat network = {0};
  struct stat memory = {0};
  gethostname(name, sizeof name - 1);
  stat("/proc/self/ns/net", &network);
  stat("/dev/shm", &memory);
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  if (file != NULL) {
    boot[fread(boot, 1, sizeof boot - 1, file)] = '\0';
    fclose(file);
  }
  snprintf(text, size, "%s %s %ju %ju", name, boot, (uintmax_t)network.st_ino,
           (uintmax_t)memory.st_dev);
}

static void (*exit_action)(int exit_code);

static void run_exit_action(int exit_code, void *unused) {
  (void)unused;
  exit_action(exit_code);
}

void rille_at_exit(void (*action)(int exit_code)) {
  exit_action = action;
  on_exit(run_exit_action, NULL);
}

bool rille_bind_to_interface(int socket, const char *name) {
  return setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, name, (socklen_t)strlen(name)) == 0;
}

int rille_unlinked_file(const char *folder) {
  int file = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0 && errno == EOPNOTSUPP) { /* as on NFS */
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/.rille-XXXXXX", folder);
    file = mkostemp(path, O_CLOEXEC);
    if (file >= 0) {
      unlink(path);
    }
  }
  return file;
}

bool rille_is_in_memory(const char *path) {
  struct statfs system;
  return statfs(path, &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

void rille_forget_memory(void *memory, size_t bytes) {
  const size_t lead = (huge_page - (uintptr_t)memory % huge_page) % huge_page;
  if (bytes >= lead + huge_page) {
    madvise((char *)memory + lead, (bytes - lead) / huge_page * huge_page, MADV_DONTNEED);
  }
}
