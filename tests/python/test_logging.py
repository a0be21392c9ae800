"""The library's log. Its handler is the whole process's, so each test has an interpreter."""

import re

from helpers import run_program

LOG = """
    import logging, os, sys, threading, time, verbcast
    logging.basicConfig(stream=sys.stdout, format="%(name)s %(levelno)s %(message)s")
    logger = logging.getLogger("verbcast")
"""


def test_lines_go_to_logging_at_its_level_up_to_the_very_exit():
    before, at_info, at_trace = run_program(LOG + """
    verbcast.StreamSender("239.7.0.1").close()
    logger.warning("---")
    logger.setLevel(logging.INFO)
    told = threading.Event()
    logger.addFilter(lambda record: "239.7.0.3" in record.getMessage() and told.set() or True)
    sender = verbcast.StreamSender("239.7.0.2")
    receiver = verbcast.StreamReceiver("239.7.0.2")
    receiver.receive(60)
    endpoint = verbcast.Endpoint()
    endpoint.join("239.7.0.3")
    assert told.wait(60)
    logger.warning("---")
    logger.setLevel(verbcast.TRACE)
    verbcast.update_log_level()
    sender.finish()
    receiver.receive(60)
    logger.addFilter(lambda _: time.sleep(0.005) or True)
    endpoint.join("239.7.0.9")
    """).split("verbcast 30 ---\n")
    assert before == "" and re.search("^verbcast 20 .*239.7.0.2", at_info, re.M)
    assert "verbcast 5 " in at_trace and "verbcast 5 " not in at_info
    assert "239.7.0.9" in at_trace


def test_a_handler_that_blocks_or_calls_the_library_holds_nothing_up():
    output = run_program(LOG + """
    logger.setLevel(logging.INFO)
    endpoint, go_on, caught_up = verbcast.Endpoint(), threading.Event(), threading.Event()

    def slowly(record):
        go_on.wait()
        endpoint.counters()
        if record.levelno == logging.WARNING:
            caught_up.set()
            return True

    logger.addFilter(slowly)
    endpoint.join("239.7.0.4")
    for _ in range(30_000):
        endpoint.join("239.7.0.4").leave()
    go_on.set()
    while not caught_up.wait(0.01):
        endpoint.join("239.7.0.4").leave()
    """)
    assert re.match(r"verbcast 30 \d+ lines of the log were dropped", output)


def test_a_forked_child_logs_for_itself():
    output = run_program(LOG + """
    logger.setLevel(logging.INFO)
    logger.addFilter(lambda record: setattr(record, "name", os.getpid() == parent) or True)
    parent = os.getpid()
    verbcast.Endpoint().close()
    if os.fork() == 0:
        verbcast.Endpoint().join("239.7.0.5")
    else:
        os.wait()
    """)
    assert set(re.findall("^(.*) 20 .*239.7.0.5", output, re.M)) == {"False"}


def test_the_environment_variable_still_writes_to_standard_error():
    output = run_program(LOG + """
    os.environ["VERBCAST_LOG"] = "info"
    os.dup2(1, 2)
    logger.setLevel(logging.INFO)
    verbcast.Endpoint().join("239.7.0.6")
    """)
    assert re.search(r"^verbcast\[\d+\] .*239.7.0.6", output, re.M) and "verbcast 20" not in output
