/* Preloaded into a process, this keeps a copy of each file as it was when last flushed.
 * The copy is in the folder $FLUSHED, under the file's inode. A test then kills the process and
 * puts the copies in place of the files, which is the worst that a power cut can do to them. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int fsync(int file) {
    struct stat about;
    char partial[4096], whole[4096], buffer[65536];
    ssize_t size;
    if (fstat(file, &about) || !S_ISREG(about.st_mode)) return 0;
    snprintf(whole, sizeof whole, "%s/%lu", getenv("FLUSHED"), (unsigned long)about.st_ino);
    snprintf(partial, sizeof partial, "%s/part%d", getenv("FLUSHED"), gettid());
    int copy = open(partial, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    /* Through its own descriptor, since closing another would drop the process's locks on it. */
    for (off_t at = 0; (size = pread(file, buffer, sizeof buffer, at)) > 0; at += size)
        if (write(copy, buffer, size) != size) return -1;
    close(copy);
    return size < 0 ? unlink(partial) : rename(partial, whole);
}

int fdatasync(int file) { return fsync(file); }
