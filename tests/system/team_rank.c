/* One rank of a team, through the C API: team_rank RANK RANKS GROUP. For an exchange it prints a
 * line of hexadecimal, and reads everyone's. Once formed, it awaits a digit. At the end it prints
 * "passed" and its group. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <verbcast/team.h>

enum { most_ranks = 20, block = 20000 };

static int exchange(void* context, const void* mine, void* all, size_t size) {
  for (size_t i = 0; i < size; ++i) printf("%02x", ((const unsigned char*)mine)[i]);
  printf("\n");
  fflush(stdout);
  for (size_t i = 0; i < size * *(size_t*)context; ++i) {
    if (scanf("%2hhx", (unsigned char*)all + i) != 1) return -1;
  }
  return 0;
}

static void require(int holds, const char* what) {
  if (holds) return;
  printf("failed: %s: %s\n", what, verbcast_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  require(argc == 4, "arguments");
  const size_t rank = strtoul(argv[1], NULL, 10);
  size_t ranks = strtoul(argv[2], NULL, 10);
  const verbcast_team_options options = {
      .size = sizeof options, .group = argv[3], .timeout_ms = 20000};
  verbcast_team* team = NULL;
  require(verbcast_team_open(rank, ranks, exchange, &ranks, &options, &team) == 0, "open");
  printf("is formed\n");
  fflush(stdout);
  require(scanf(" %*1[0-9]") != EOF, "the word to start");

  static char mine[block], all[most_ranks * block], from_last[block],
      varied[most_ranks * most_ranks];
  const size_t sizes[most_ranks] = {1, 0, 2, 3};
  uint64_t ticket = 0;
  memset(mine, 'a' + (int)rank, block);
  memcpy(from_last, mine, block);
  require(verbcast_team_broadcast(team, mine, block, ranks, &ticket) == VERBCAST_E_INVALID_ARGUMENT,
          "a wrong root");
  require(verbcast_team_broadcast(team, from_last, block, ranks - 1, &ticket) == 0, "broadcast");
  require(verbcast_team_allgather(team, mine, all, block, &ticket) == 0, "allgather");
  require(verbcast_team_allgatherv(team, mine, varied, sizes, &ticket) == 0, "allgatherv");
  require(verbcast_team_barrier(team, &ticket) == 0 && ticket == 4, "barrier");
  printf("has started\n");
  fflush(stdout);
  require(verbcast_team_wait(team, ticket, VERBCAST_MILLISECONDS(50000)) == 0, "wait");
  for (size_t i = 0; i < ranks * block; ++i) require(all[i] == (char)('a' + (i / block)), "all");
  require(memcmp(from_last, all + ((ranks - 1) * block), block) == 0, "from_last");
  require(strncmp(varied, "acc", 3) == 0, "varied");

  verbcast_stream_counters sent = {.size = sizeof sent}, received = {.size = sizeof received};
  require(verbcast_team_flush(team, VERBCAST_MILLISECONDS(50000)) == 0, "flush");
  require(verbcast_team_counters(team, &sent, &received) == 0 && received.message_bytes > block,
          "counters");
  require(verbcast_team_degraded_at(team, &ticket) == 0, "degraded");
  verbcast_group group;
  char text[VERBCAST_TEXT_SIZE];
  require(verbcast_team_group(team, &group) == 0 &&
              verbcast_group_to_text(&group, text, sizeof text) >= 0,
          "group");
  printf("%s %s\n", ticket == 0 ? "passed" : "relayed", text);
  fflush(stdout);
  while (getchar() != EOF) continue;
  verbcast_team_close(team);
  return 0;
}
