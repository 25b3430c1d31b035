# shellcheck shell=bash
# Debian 12's apt, gpgv and unattended-upgrades, which the tests ask for the right answer.
build() {
    bootstrap bookworm --include=unattended-upgrades
}
