#!/bin/sh
# Makes the repository that the tasks ask about, in the current folder, which must be empty.
set -e
[ -z "$(ls -A)" ] || { echo "Run this in an empty folder." >&2; exit 1; }

# Neither the user's git settings nor a repository named in the environment may play a part.
# shellcheck disable=SC2046
unset $(git rev-parse --local-env-vars)
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1

commit() {
    git add .
    GIT_AUTHOR_NAME=$1 GIT_COMMITTER_NAME=$1 GIT_AUTHOR_DATE=$2 GIT_COMMITTER_DATE=$2 \
        GIT_AUTHOR_EMAIL=$1@example.com GIT_COMMITTER_EMAIL=$1@example.com git commit -qm "$3"
}

git init -q -b main
mkdir config notes stock
printf 'port = 4817\nretries = 3\n' >config/service.toml
printf 'The release call is at 09:30, Asia/Tokyo time.\n' >notes/release.txt
commit setup-bot 2024-03-04T10:00:00Z "Add the service settings"

printf 'Crates in the north depot: 1378\n' >stock/north.txt
printf 'Crates in the south depot: 2649\n' >stock/south.txt
printf 'Crates in the harbour depot: 512\n' >stock/harbour.txt
commit stock-bot 2024-03-11T10:00:00Z "Count the depots"
git branch winter-prices

printf 'port = 4817\nretries = 8\n' >config/service.toml
printf 'The backup window is described in notes/window-b.txt.\n' >notes/backup.txt
printf 'Backups start on Tuesday at 02:15.\n' >notes/window-a.txt
printf 'Backups start on Saturday at 23:40.\n' >notes/window-b.txt
commit release-bot 2024-04-02T10:00:00Z "Retry more often on slow links"

printf 'Crates in the harbour depot: 740\n' >stock/harbour.txt
printf 'Order more labels.\n' >reminder.txt
