# The cluster test needs root on Debian or Ubuntu, and micromamba for SeaweedFS from conda-forge.
SEAWEED := .venv/seaweedfs

.PHONY: test-cluster cluster-tools

test-cluster: install cluster-tools $(SEAWEED)/bin/weed
	WEED=$(abspath $(SEAWEED))/bin/weed tests/cluster/lab.sh \
		$(BIN)/pytest -m slow -x -v --durations=0 tests/cluster/test_lab.py

cluster-tools:
	command -v ip && command -v pgrep && command -v rsync && command -v ssh && test -x /usr/sbin/sshd || \
		{ apt-get update && apt-get install -y iproute2 procps rsync openssh-client openssh-server; }

$(SEAWEED)/bin/weed:
	micromamba create --yes --quiet --prefix $(abspath $(SEAWEED)) --channel conda-forge seaweedfs=4.18
