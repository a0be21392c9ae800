"""The tables of the completion scripts. The code that reads them is in each shell's template."""

import shlex

from .usage import Argument, Command

# These are offered by a function of the template. Other values are typed freely, or are choices.
_KINDS = {"--interface": "interface", "FILE": "file", "PROGRAM": "program", "GROUP": "group",
          "SOURCE": "file", "DEST": "file"}


def _kind(argument: Argument) -> str:
    return _KINDS.get(argument.names[-1], _KINDS.get(argument.value, ""))


def _offer(argument: Argument) -> str:
    """A kind after a colon, or else the choices."""
    return f":{_kind(argument)}" if _kind(argument) else " ".join(argument.choices)


def bash(root: Command) -> str:
    def words(items: list[str]) -> str:
        return "(" + " ".join(map(shlex.quote, items)) + ")"

    lines = []
    for command in root.walk():
        values = " ".join(f"[{name}]={shlex.quote(_offer(option))}"
                          for option in command.options if option.value for name in option.names)
        operands = [_offer(operand) for operand in command.operands]
        repeated = operands[-1] if operands and command.operands[-1].repeats else ""
        lines += [f"  {shlex.quote(' '.join(command.path))})",
                  f"    commands={words([each.path[-1] for each in command.commands])}",
                  f"    options={words([option.names[-1] for option in command.options])}",
                  f"    values=({values})",
                  f"    operands={words(operands)} further={shlex.quote(repeated)}",
                  "    ;;"]
    return "\n".join(lines)


def _zsh_action(argument: Argument) -> str:
    actions = {"interface": "_verbcast_interfaces", "file": "_files", "group": "(any any:sa)",
               "program": "_normal"}
    choices = f"({' '.join(argument.choices)})" if argument.choices else " "
    return actions.get(_kind(argument), choices).replace(":", r"\:")


def _zsh_specs(command: Command) -> list[str]:
    specs = []
    for option in command.options:
        help = option.help.replace("\\", "\\\\").replace("[", r"\[").replace("]", r"\]")
        for name in option.names:
            # These say that the value may be in the same word.
            joint = ("=" if name.startswith("--") else "+") if option.value else ""
            value = f":{option.value}:{_zsh_action(option)}" if option.value else ""
            specs.append(f"({' '.join(option.names)}){name}{joint}[{help}]{value}")
    for operand in command.operands:
        # With more colons, `words` has only the operands.
        lead = "*:::" if _kind(operand) == "program" else "*:" if operand.repeats else ":"
        specs.append(f"{lead}{operand.names[0]}:{_zsh_action(operand)}")
    return specs


def zsh(root: Command) -> str:
    lines = []
    for command in root.walk():
        described = [f"{each.path[-1]}:{each.summary}" for each in command.commands]
        lines += [f"  {shlex.quote(' '.join(command.path))})",
                  "    subcommands=(", *(f"      {shlex.quote(each)}" for each in described),
                  "    )",
                  "    specs=(", *(f"      {shlex.quote(each)}" for each in _zsh_specs(command)),
                  "    )", "    ;;"]
    return "\n".join(lines)


def _fish_quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", r"\'") + "'"


def _fish_offer(argument: Argument) -> str:
    offers = {"interface": "-a '(__verbcast_interfaces)'", "file": "-F", "group": "-a 'any any:sa'",
              "program": "-a '(__verbcast_program)'"}
    choices = f"-a '{' '.join(argument.choices)}'" if argument.choices else ""
    return offers.get(_kind(argument), choices)


def fish(root: Command) -> str:
    lines = []
    for command in root.walk():
        path = " ".join(command.path[1:])
        here = f"complete -c verbcast -n '__verbcast_at {path}'"
        within = here if command.commands else f"complete -c verbcast -n '__verbcast_in {path}'"
        lines += [f"{here} -a {each.path[-1]} -d {_fish_quote(each.summary)}"
                  for each in command.commands]
        for option in command.options:
            names = " ".join(f"-l {name[2:]}" if name.startswith("--") else f"-s {name[1:]}"
                             for name in option.names)
            takes = "-r" if _kind(option) == "file" else "-x"
            value = f" {takes} {_fish_offer(option)}".rstrip() if option.value else ""
            lines.append(f"{within} {names}{value} -d {_fish_quote(option.help)}")
        lines += [f"{within} {_fish_offer(each)}" for each in command.operands if _fish_offer(each)]
    return "\n".join(lines)
