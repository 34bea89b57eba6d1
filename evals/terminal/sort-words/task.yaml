instruction: |
  Sort the lines of /app/words.txt alphabetically and write the result to /app/sorted.txt.
  Do not change /app/words.txt.
difficulty: easy
parser_name: pytest
max_agent_timeout_sec: 300
max_test_timeout_sec: 60
disable_asciinema: true
