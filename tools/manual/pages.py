"""Man pages: one for each command that does something, and an overview that lists them."""

import re

from .usage import Argument, Command


def name_of(command: Command) -> str:
    return "-".join(command.path)


def _text(plain: str) -> str:
    """A plain hyphen would become one that no shell takes, and a leading dot a request."""
    escaped = plain.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return r"\&" + escaped if escaped.startswith(".") else escaped


def _label(argument: Argument, names: slice = slice(None)) -> str:
    if not argument.names[0].startswith("-"):
        return rf"\fI{_text(argument.names[0])}\fR" + ("..." if argument.repeats else "")
    label = ", ".join(rf"\fB{_text(name)}\fR" for name in argument.names[names])
    return rf"{label} \fI{_text(argument.value)}\fR" if argument.value else label


def _entry(argument: Argument) -> list[str]:
    default = re.fullmatch(r"(.*) \[(.*)\]", argument.help)
    sentences = [default[1], f"Default: {default[2]}"] if default else [argument.help]
    if argument.excludes:
        sentences.append(f"Not with {' or '.join(argument.excludes)}")
    if argument.variable:
        sentences.append(f"Also read from ${argument.variable}")
    return [".TP", _label(argument), *(_text(sentence) + "." for sentence in sentences)]


def _synopsis(command: Command) -> str:
    words = [rf"\fB{_text(' '.join(command.path))}\fR", r"[\fIOPTIONS\fR]"]
    words += [_label(option, slice(1)) for option in command.options if option.required]
    for operand in command.operands:
        if operand.names == ("PROGRAM",):
            words.append(r"\fB\-\-\fR")
        words.append(_label(operand) if operand.required else f"[{_label(operand)}]")
    return " ".join(words)


def page(command: Command, version: str) -> str:
    name = _text(name_of(command))
    lines = [f'.TH {name.upper()} 1 "" "verbcast {version}"', ".nh", ".ad l",
             ".SH NAME", rf"{name} \- {_text(command.summary[0].lower() + command.summary[1:])}",
             ".SH SYNOPSIS", _synopsis(command)]
    for title, arguments in (("OPERANDS", command.operands), ("OPTIONS", command.options)):
        if arguments:
            lines += [f".SH {title}", *(line for each in arguments for line in _entry(each))]
    lines += [".SH SEE ALSO", ".BR verbcast (1)", "for groups, interfaces and the exit status."]
    return "\n".join(lines) + "\n"


def overview(template: str, commands: list[Command], version: str) -> str:
    entries = (f".TP\n.BR {_text(name_of(command))} (1)\n{_text(command.summary)}."
               for command in commands)
    return template.replace("@COMMANDS@", "\n".join(entries)).replace("@VERSION@", version)
