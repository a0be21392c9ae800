"""Calls the functions of a Python script that runs on a node of the test bed."""

import json
import os
import sys
import traceback
import unittest

from programs import ROOT, Program

ENV = {"PYTHONPATH": f"{ROOT}/build/release/python:{ROOT}/tests/system:{ROOT}/tools",
       "OMP_NUM_THREADS": "1"}

# raises(KIND, PATTERN), for a Python that has no pytest.
raises = unittest.TestCase().assertRaisesRegex


def serve(functions):
    """The script's main loop: a line with a call comes in, and a line with its outcome goes out."""
    answers = open(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    for line in sys.stdin:
        name, arguments, keywords = json.loads(line)
        try:
            answer = {"value": functions[name](*arguments, **keywords)}
        except (Exception, KeyboardInterrupt) as error:
            answer = {"kinds": [kind.__name__ for kind in type(error).__mro__], "text": str(error),
                      "fields": vars(error), "trace": traceback.format_exc()}
        print(json.dumps(answer, default=repr), file=answers, flush=True)


class Remote(Program):
    """It ends with its cluster."""

    def __init__(self, node, script, python=sys.executable, env=None):
        super().__init__(node, [python, script], {**ENV, **(env or {})})
        self.node = node

    def begin(self, name, /, *arguments, **keywords):
        self.type(json.dumps([name, arguments, keywords]))
        return self

    def call(self, name, /, *arguments, **keywords):
        return self.begin(name, *arguments, **keywords).value()

    def value(self):
        answer = self._answer()
        assert "value" in answer, answer["trace"]
        return answer["value"]

    def failure(self, *kinds):
        """The text and the attributes of an exception that is of all those classes."""
        answer = self._answer()
        assert set(kinds) <= set(answer.get("kinds", ())), answer
        return answer["text"], answer["fields"]

    def _answer(self):
        line = self.line()
        assert line is not None, f"it ended with {self.wait()}"
        return json.loads(line)


def call_all(remotes, name, *arguments, **keywords):
    begun = [each.begin(name, *arguments, **keywords) for each in remotes]
    return [each.value() for each in begun]
