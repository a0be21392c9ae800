/* A preload that gives a program the socket buffers of a stock Debian kernel, whatever this
 * machine's net.core.rmem_max and wmem_max are. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int fd, int level, int optname, const void* optval, socklen_t optlen) {
  static const int stock_max = 212992;
  if (level == SOL_SOCKET && (optname == SO_RCVBUFFORCE || optname == SO_SNDBUFFORCE)) {
    errno = EPERM;
    return -1;
  }
  if (level == SOL_SOCKET && (optname == SO_RCVBUF || optname == SO_SNDBUF) &&
      optlen >= sizeof(int) && *(const int*)optval > stock_max)
    optval = &stock_max;
  return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}
