- command: cd /app
  block: true
- command: sort words.txt > sorted.txt
  block: true
