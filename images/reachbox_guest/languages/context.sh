# Runs the cells of a bash context in one shell. `interactive/interpreters.py` describes the two descriptors.
__status=0
while :; do
  trap '' INT # bash loses a trap that has returned out of a wait for a command
  trap 'return 130 2>/dev/null' INT
  if ((__status)); then
    builtin printf 'error\0ExitCode\0%s\0the last command exited with code %s\0' "$__status" "$__status" >&202
  else
    builtin printf 'done\0\0\0\0' >&202
  fi
  until IFS= builtin read -r -u 201 __cell; do
    (($? > 128)) || exit 0
  done
  for __status in 0; do # a stray `break` or `continue` ends here
    eval "$__cell" 201<&- 202>&-
    __status=$?
  done
done
