/* Joins an unused group without blocking, sends to it, and hears the echo, all from one poll loop.
 * VERBCAST_INTERFACE chooses the interface; without it nothing leaves this host. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include <verbcast/verbcast.h>

static int check(int result) {
  if (result >= 0) return result;
  fprintf(stderr, "%s\n", verbcast_last_error());
  exit(1);
}

int main(void) {
  verbcast_endpoint* endpoint = NULL;
  verbcast_membership* member = NULL;
  check(verbcast_endpoint_open(NULL, &endpoint));
  check(verbcast_join(endpoint, "any", NULL, &member));

  struct pollfd watched = {.fd = check(verbcast_endpoint_fd(endpoint)), .events = POLLIN};
  bool heard = false;
  while (!heard && poll(&watched, 1, 5000) > 0) {
    verbcast_event event = VERBCAST_INIT(event, );
    while (check(verbcast_next_event(endpoint, &event, 0)) > 0) {
      if (event.kind == VERBCAST_EVENT_JOINED) check(verbcast_send(member, "hello", 5));
      if (event.kind == VERBCAST_EVENT_FAILED) fprintf(stderr, "%s\n", event.reason);
    }
    verbcast_datagram datagram;
    while (check(verbcast_receive(endpoint, &datagram, 1, 0)) > 0) {
      char group[VERBCAST_TEXT_SIZE];
      check(verbcast_group_to_text(&datagram.group, group, sizeof group));
      printf("%s: %.*s\n", group, (int)datagram.size, (const char*)datagram.payload);
      heard = true;
    }
  }

  verbcast_leave(member);
  verbcast_endpoint_close(endpoint);
  return heard ? 0 : 1;
}
