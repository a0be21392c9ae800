/* sa_cycles SEED COUNT: joins and leaves at random, in every state, without waiting in between.
 * Prints how many joins succeeded and how many memberships were lost. */
#include <stdio.h>
#include <stdlib.h>

#include <verbcast/sa.h>

#define PATIENCE VERBCAST_MILLISECONDS(60000)
enum { held = 8, named = 4 };

static int check(int result) {
  if (result >= 0) return result;
  fprintf(stderr, "%s\n", verbcast_last_error());
  exit(1);
}

/* A non-member finds no group when no full member happens to be there. */
static int await(verbcast_sa_membership* member, verbcast_join_state state) {
  verbcast_sa_membership_info info = VERBCAST_INIT(info, .id = 0);
  check(verbcast_sa_membership_query(member, &info));
  if (info.record.mlid != 0) return 1;
  const int result = verbcast_sa_membership_wait(member, PATIENCE);
  if (result == VERBCAST_E_NO_SUCH_GROUP && (state & 6) != 0) return 0;
  return check(result) + 1;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  unsigned seed = (unsigned)strtoul(argv[1], NULL, 10);
  const long count = strtol(argv[2], NULL, 10);
  const verbcast_sa_options options = VERBCAST_INIT(options, .timeout_ms = 60000);
  verbcast_sa* sa = NULL;
  check(verbcast_sa_open(&options, &sa));

  verbcast_sa_membership* members[held] = {0};
  verbcast_join_state states[held] = {0};
  long joined = 0;
  long full_lost = 0;
  for (long cycle = 0; cycle < count; ++cycle) {
    const int slot = rand_r(&seed) % held;
    if (members[slot] != NULL && rand_r(&seed) % 8 != 0)
      joined += await(members[slot], states[slot]);

    verbcast_event event = VERBCAST_INIT(event, .id = 0);
    while (check(verbcast_sa_next_event(sa, &event, 0))) {
      for (int i = 0; i < held && event.kind == VERBCAST_EVENT_LOST; ++i) {
        verbcast_sa_membership_info info = VERBCAST_INIT(info, .id = 0);
        if (members[i] != NULL) check(verbcast_sa_membership_query(members[i], &info));
        full_lost += info.id == event.id && (states[i] & 9) != 0;
      }
    }
    verbcast_sa_leave(members[slot]);

    const int choice = rand_r(&seed) % (named + 2);
    char text[32];
    snprintf(text, sizeof text, "239.1.2.%d", choice);
    states[slot] = 1 << (choice < named ? rand_r(&seed) % 4 : rand_r(&seed) % 2 * 3);
    const verbcast_sa_join_options how = VERBCAST_INIT(how, .state = states[slot]);
    const char* const fresh = choice == named ? "any" : "any:sa";
    check(verbcast_sa_join(sa, choice < named ? text : fresh, &how, &members[slot]));
  }
  for (int i = 0; i < held; ++i) verbcast_sa_leave(members[i]);
  check(verbcast_sa_flush(sa, PATIENCE));
  verbcast_sa_close(sa);
  printf("%ld %ld\n", joined, full_lost);
  return 0;
}
