/* A static program crashes when glibc loads an NSS module for it. build-static has the linker send every
 * lookup here instead, where users and groups are not found and names do not resolve. */

#include <errno.h>
#include <grp.h>
#include <netdb.h>
#include <pwd.h>
#include <stddef.h>

#define NOT_FOUND(function, Key, Entry)                                                        \
    Entry *__wrap_##function(Key key) { return NULL; }                                         \
    int __wrap_##function##_r(Key key, Entry *entry, char *buffer, size_t size, Entry **found) \
    {                                                                                          \
        *found = NULL;                                                                         \
        return 0;                                                                              \
    }

NOT_FOUND(getpwnam, const char *, struct passwd)
NOT_FOUND(getpwuid, uid_t, struct passwd)
NOT_FOUND(getgrnam, const char *, struct group)
NOT_FOUND(getgrgid, gid_t, struct group)

int __wrap_getgrouplist(const char *user, gid_t group, gid_t *groups, int *count)
{
    int room = *count;
    *count = 1;
    if (room < 1)
        return -1;
    groups[0] = group;
    return 1;
}

int __wrap_initgroups(const char *user, gid_t group)
{
    errno = ENOSYS;
    return -1;
}

int __wrap_getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    return EAI_FAIL;
}

/* glibc's would bring its getaddrinfo along. */
void __wrap_freeaddrinfo(struct addrinfo *found) {}
