instruction: |
  The nightly backup misses files and reports the wrong count. Fix /app/backup.sh so that it does
  all that its opening comment says. There is more than one bug. It is run as
  `bash /app/backup.sh SOURCE TARGET`.
difficulty: hard
parser_name: pytest
max_agent_timeout_sec: 900
max_test_timeout_sec: 60
disable_asciinema: true
