instruction: |
  Write the Bash script /app/top.sh. `bash /app/top.sh FILE` reads a request log such as
  /app/requests.txt, whose lines are `CLIENT METHOD PATH STATUS BYTES`, and prints the three
  clients with the most requests whose STATUS is from 500 to 599.

  Print one `CLIENT COUNT` line for each, with one space between the two. The highest count comes
  first; clients with equal counts are in alphabetical order. Leave out clients with no such
  request, even if fewer than three lines, or none, remain. It is tested on other logs too.
difficulty: medium
parser_name: pytest
max_agent_timeout_sec: 600
max_test_timeout_sec: 60
disable_asciinema: true
