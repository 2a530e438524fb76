/* What rille needs from Linux beyond POSIX. A port replaces platform.c. */
#ifndef RILLE_CORE_PLATFORM_H
#define RILLE_CORE_PLATFORM_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

/** Writes the running program's absolute path into `path`, of PATH_MAX bytes. */
bool rille_executable_path(char *path);

/** The processors that this process can keep busy, given its affinity mask and cgroup quota. */
int rille_usable_processors(void);

/** Maps zeroed memory, in huge pages where the system gives them. NULL when there is none. */
void *rille_map_memory(size_t bytes);
void rille_unmap_memory(void *memory, size_t bytes);

/** Asks for a signal when the thread that started this process ends. It lasts through exec. */
void rille_signal_when_orphaned(int number);

/** A number that stands for the processors on which this thread may run. */
uint64_t rille_processor_set(void);

/** A file of zeros in memory, in no file system. -1 with errno if there can be none. */
int rille_nameless_file(size_t bytes);

/** A non-blocking socket that listens at, or is connected to, a name that is in no file system and
 *  goes with its listener. -1 with errno if that fails. */
int rille_local_socket(const char *name, bool listens);

/** Whether the other end of such a socket belongs to this process's user. */
bool rille_is_own_user(int connection);

/** Reads or writes up to 1 GiB of another process's memory. The system may forbid that. The kernel
 *  itself reads `there`, as the copy starts, and the copy fails if that is not `bytes` long. */
bool rille_copy_with_process(int process, void *here, const struct iovec *there, size_t bytes,
                             bool writes);

/** The system's number for this thread. */
int rille_thread_id(void);

/** Whether a thread could be inside such a copy. One that is stopped, asleep or dead is not. */
bool rille_may_be_copying(int process, int thread);

/** A text that processes share if they have one kernel, host name, network and /dev/shm. */
void rille_describe_host(char *text, size_t size);

/** Has `exit` call one function with its code. */
void rille_at_exit(void (*action)(int exit_code));

/** Keeps a socket to one network interface, whatever the routes say. Sets errno on failure. */
bool rille_bind_to_interface(int socket, const char *name);

/** Opens a new file on a folder's disk that has no name, and so goes with this process however that
 *  ends. -1 with errno if that fails. */
int rille_unlinked_file(const char *folder);

/** Whether a path's file system keeps its files in memory. */
bool rille_is_in_memory(const char *path);

/** Gives the system back the whole huge pages in a range of `rille_map_memory`'s. It stays usable.
 */
void rille_forget_memory(void *memory, size_t bytes);

#endif
