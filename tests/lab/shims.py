"""Stand-ins for a scheduler's programs that record each call, then run the real program."""

FOLDER = "/opt/lab/shims"

SHIM = """#!/bin/sh
real={real}
line="{program} $*"
printf '%s\\n' "$line" >> {folder}/calls
. {folder}/fault
exec "$real" "$@"
"""


class Shims:
    folder = FOLDER
    """Give this as scheduler_bin."""

    def __init__(self, head, scheduler):
        self._head = head
        for program in scheduler.programs:
            text = SHIM.format(real=f"{scheduler.bin}/{program}", program=program, folder=FOLDER)
            head.write(f"{FOLDER}/{program}", text, 0o755)
        self.heal()
        self.forget_calls()

    def on(self, pattern, script):
        """Run shell code before each call that matches. `"$real" "$@"` makes the call."""
        self._set_fault(f'case "$line" in {pattern}) {script} ;; esac\n')

    def once(self, pattern, script):
        self.on(pattern, f": > {FOLDER}/fault; {script}")

    def heal(self):
        self._set_fault("")

    def calls(self):
        return self._head.path(f"{FOLDER}/calls").read_text().splitlines()

    def forget_calls(self):
        self._head.write(f"{FOLDER}/calls", "")

    def _set_fault(self, text):
        self._head.write(f"{FOLDER}/fault.new", text)
        self._head.path(f"{FOLDER}/fault.new").replace(self._head.path(f"{FOLDER}/fault"))
