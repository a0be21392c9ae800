"""Bad input gets an error that names it, and the records keep in step with the C++ headers."""

import copy
import inspect
import math
import pickle
import re
import types

import numpy
import pytest

import verbcast
from programs import ROOT
from verbcast import Endpoint, InvalidArgument, Key, StreamReceiver, StreamSender


@pytest.mark.parametrize("call, failure, text", [
    (lambda: Endpoint("nowhere0"), verbcast.Error, "nowhere0"),
    (lambda: Endpoint(0), TypeError, "interface must be a str, not int"),
    (lambda: Endpoint(fabric="tcp"), InvalidArgument, "fabric must be one of 'verbs', .*'tcp'"),
    (lambda: Endpoint(hop_limit=256), InvalidArgument, "hop_limit must be from 0 to 255, not 256"),
    (lambda: Endpoint(qkey=-1), InvalidArgument, "qkey must be from 0"),
    (lambda: Endpoint(loopback="no"), TypeError, "loopback must be True or False"),
    (lambda: Endpoint(range="239.0.0.0"), InvalidArgument, "239.0.0.0"),
    (lambda: Endpoint().join("10.0.0.1"), InvalidArgument, "10.0.0.1"),
    (lambda: Endpoint().join(b"any"), TypeError, "group must be a str"),
    (lambda: Endpoint().receive(-1), InvalidArgument, "timeout must be zero or more"),
    (lambda: Endpoint().receive(math.nan), InvalidArgument, "timeout must be zero or more"),
    (lambda: Endpoint().receive("1"), TypeError, "timeout must be a number"),
    (lambda: Endpoint().receive_batch(limit=0), InvalidArgument, "limit must be 1 or more"),
    (lambda: Endpoint().reply("10.0.0.1", b""), TypeError, "verbcast.Peer"),
    (lambda: Endpoint().reply(verbcast.Peer("host", 1), b""), InvalidArgument, "an address"),
    (lambda: Endpoint().join("any").send("text"), TypeError, "bytes-like object, not str"),
    (lambda: Endpoint().join("any").send(b"", immediate=2**32), InvalidArgument, "immediate"),
    (lambda: Endpoint().join("any").send_batch(b"one"), TypeError, "several buffers"),
    (lambda: StreamSender("any").send(numpy.eye(3).T), InvalidArgument, "not C-contiguous"),
    (lambda: StreamSender("any").wait_released(1), InvalidArgument, "only 0 messages"),
    (lambda: StreamSender("any", min_recievers=1), TypeError, "unexpected .*'min_recievers'"),
    (lambda: StreamSender("any", window=1.5), TypeError, "window must be an integer"),
    (lambda: StreamSender("any", max_message=2**32), InvalidArgument, "max_message"),
    (lambda: StreamReceiver("any", key="00" * 32), TypeError, "verbcast.Key, not str"),
    (lambda: StreamReceiver("any", read_delay=1), InvalidArgument, "read_delay"),
    (lambda: verbcast.Team(2, 2, list), InvalidArgument, "rank"),
    (lambda: verbcast.FileSender("/no/such/file", "any"), verbcast.Error, "/no/such/file"),
    (lambda: verbcast.FileReceiver("a\0b", "any"), InvalidArgument, "null bytes"),
    (lambda: Key(b"password"), InvalidArgument, "32 bytes, not 8"),
    (lambda: Key(32), TypeError, "bytes-like"),
    (lambda: Key.parse("password"), InvalidArgument, "hexadecimal"),
    (lambda: copy.copy(Endpoint()), TypeError, "cannot be copied")])
def test_bad_input_is_named(call, failure, text):
    with pytest.raises(failure, match=text):
        call()


def test_an_error_survives_pickling_with_its_status():
    with pytest.raises(verbcast.Error) as raised:
        verbcast.find_interface("nowhere0")
    again = pickle.loads(pickle.dumps(raised.value))
    assert (str(again), again.status) == (str(raised.value), "no_such_interface")


def members_in_cxx(name):
    """The fields of a struct, or the enumerators of an enum."""
    text = "".join(path.read_text() for path in (ROOT / "include/verbcast").glob("*.hpp"))
    body = re.search(rf"^(?:struct|enum class) {name}\b[^;{{]*{{(.*?)^}};", text, re.M | re.S)[1]
    return re.findall(r"(\w+)(?: = [^;,]*|{[^}]*})[;,]", re.sub("//.*", "", body))


@pytest.mark.parametrize("name", ["Counters", "GroupCounters", "StreamCounters", "ReceiverStatus",
                                  "TransferChanges", "TransferProgress"])
def test_a_record_has_the_fields_of_its_struct(name):
    assert list(getattr(verbcast, name)._fields) == members_in_cxx(name)


def test_the_statuses_are_those_of_the_library_in_order():
    assert list(verbcast.Status.__args__) == members_in_cxx("Status")


@pytest.mark.parametrize("kind, struct", [
    (Endpoint, "EndpointOptions"), (StreamSender, "SenderOptions"),
    (StreamReceiver, "ReceiverOptions"), (verbcast.Team, "TeamOptions")])
def test_every_option_is_a_keyword(kind, struct):
    options = members_in_cxx(struct)
    assert len(options) >= 5 and set(options) <= set(inspect.signature(kind).parameters)


def test_everything_public_has_a_docstring():
    public = [getattr(verbcast, name) for name in verbcast.__all__]
    public = [each for each in public if getattr(each, "__module__", "").startswith("verbcast")]
    methods = [member for each in public if inspect.isclass(each)
               for name, member in inspect.getmembers(each)
               if not name.startswith("_") and isinstance(member, (property, types.FunctionType))]
    assert len(methods) > 80 and [each for each in public + methods if not each.__doc__] == []
