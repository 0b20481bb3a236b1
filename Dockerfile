# The targets `manager`, `runner` and `shell`. Build them with `cargo xtask image`, which first puts
# the programs in target/image/. This file keeps to what Docker understands without BuildKit.

# Any image with apt-get or apk, or with git, ssh and CA roots already in it.
ARG BASE_IMAGE=debian:trixie-slim

FROM ${BASE_IMAGE} AS base
USER 0
RUN set -eu; \
    if command -v git && command -v ssh-keygen && test -s /etc/ssl/certs/ca-certificates.crt; then \
        :; \
    elif command -v apk; then \
        apk add --no-cache ca-certificates git openssh-client; \
    else \
        apt-get update; \
        apt-get install --yes --no-install-recommends ca-certificates git openssh-client; \
        rm -rf /var/lib/apt/lists/*; \
    fi
# ssh refuses to run for a user that has no entry.
RUN set -eu; \
    grep -q '^[^:]*:[^:]*:65532:' /etc/passwd || \
        echo 'runner:x:65532:65532::/home/runner:/bin/sh' >>/etc/passwd; \
    grep -q '^[^:]*:[^:]*:65532:' /etc/group || echo 'runner:x:65532:' >>/etc/group; \
    mkdir -p /home/runner; \
    chown 65532:65532 /home/runner
ENV HOME=/home/runner

FROM base AS manager
COPY target/image/nigari /usr/local/bin/nigari
# Under this name, the binary takes terminal-controller-manager's command line.
RUN ln -s /usr/local/bin/nigari /manager
# By default, glibc's allocator has eight heaps for each core of the node, and puts ever larger buffers
# into them. They fragment, and memory creeps up. These keep to two heaps, and map large buffers apart.
ENV GLIBC_TUNABLES=glibc.malloc.arena_max=2:glibc.malloc.mmap_threshold=131072
USER 65532:65532
ENTRYPOINT ["nigari", "manager"]

# OpenTofu: target/image/programs/tofu if that exists, or else a release. Its archive must match
# ENGINE_SHA256, or without that the checksum published beside it, which OpenTofu must have signed.
FROM base AS programs
ARG ENGINE_VERSION
ARG ENGINE_SHA256
ARG ENGINE_RELEASES=https://github.com/opentofu/opentofu/releases/download
COPY target/image/programs /programs
WORKDIR /programs
RUN set -eu; \
    if ! test -f tofu; then \
        release="$ENGINE_RELEASES/v${ENGINE_VERSION:?set this build argument}"; \
        archive="tofu_${ENGINE_VERSION}_linux_$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/').tar.gz"; \
        command -v curl || apk add --no-cache curl || { apt-get update && apt-get install --yes curl; }; \
        curl --fail --silent --show-error --location --output "$archive" "$release/$archive"; \
        if test -n "${ENGINE_SHA256:-}"; then \
            echo "$ENGINE_SHA256  $archive" >sums; \
        else \
            curl --fail --silent --show-error --location --output sums "$release/tofu_${ENGINE_VERSION}_SHA256SUMS"; \
            curl --fail --silent --show-error --location --output signature "$release/tofu_${ENGINE_VERSION}_SHA256SUMS.gpgsig"; \
            command -v gpgv || apk add --no-cache gpgv || { apt-get update && apt-get install --yes gpgv; }; \
            grep -v '^[-=]' opentofu.asc | base64 -d >key.gpg; \
            gpgv --keyring ./key.gpg signature sums; \
        fi; \
        grep " $archive\$" sums >expected; \
        sha256sum -c expected; \
        tar -xzof "$archive" tofu; \
    fi; \
    chmod 755 tofu; \
    ./tofu version
# Terragrunt, in the same way.
ARG TERRAGRUNT_VERSION
ARG TERRAGRUNT_RELEASES=https://github.com/gruntwork-io/terragrunt/releases/download
RUN set -eu; \
    if ! test -f terragrunt; then \
        program="terragrunt_linux_$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')"; \
        for tool in curl gpgv; do \
            command -v $tool || apk add --no-cache $tool || { apt-get update && apt-get install --yes $tool; }; \
        done; \
        for file in "$program" SHA256SUMS SHA256SUMS.gpgsig; do \
            curl --fail --silent --show-error --location --remote-name \
                "$TERRAGRUNT_RELEASES/v${TERRAGRUNT_VERSION:?set this build argument}/$file"; \
        done; \
        grep -v '^[-=]' gruntwork.asc | base64 -d >key.gpg; \
        gpgv --keyring ./key.gpg SHA256SUMS.gpgsig SHA256SUMS; \
        grep " $program\$" SHA256SUMS >expected; \
        sha256sum -c expected; \
        mv "$program" terragrunt; \
    fi; \
    chmod 755 terragrunt; \
    ./terragrunt --version
# kubectl, which must match the checksum published beside it.
ARG KUBECTL_VERSION
ARG KUBECTL_RELEASES=https://dl.k8s.io/release
RUN set -eu; \
    if ! test -f kubectl; then \
        release="$KUBECTL_RELEASES/v${KUBECTL_VERSION:?set this build argument}"; \
        command -v curl || apk add --no-cache curl || { apt-get update && apt-get install --yes curl; }; \
        for file in kubectl kubectl.sha256; do \
            curl --fail --silent --show-error --location --remote-name \
                "$release/bin/linux/$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')/$file"; \
        done; \
        echo "$(cat kubectl.sha256)  kubectl" >expected; \
        sha256sum -c expected; \
    fi; \
    chmod 755 kubectl; \
    ./kubectl version --client

FROM base AS runner
COPY --from=programs /programs/tofu /programs/terragrunt /usr/local/bin/
COPY target/image/nigari /usr/local/bin/nigari
USER 65532:65532
ENTRYPOINT ["nigari", "runner"]

# What `nigari terminal open` runs. `k` is a link, so that it works in `kubectl exec` too.
FROM base AS shell
RUN set -eu; \
    if test -e /usr/share/bash-completion/bash_completion && command -v bash; then \
        :; \
    elif command -v apk; then \
        apk add --no-cache bash bash-completion coreutils gcompat; \
    else \
        apt-get update; \
        apt-get install --yes --no-install-recommends bash bash-completion; \
        rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=programs /programs/kubectl /usr/local/bin/kubectl
COPY target/image/bashrc /home/runner/.bashrc
RUN ln -s kubectl /usr/local/bin/k
USER 65532:65532
WORKDIR /home/runner
CMD ["bash"]
