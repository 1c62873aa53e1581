# The container image, and its test with real Kubernetes components, which takes too long for `make test`.

IMAGE_NAME ?= localhost/unfreed:$(VERSION)
KUBERNETES_DIR := $(BUILD)/kubernetes
KUBERNETES_PACKAGES := containerd runc jq openssl python3 curl prometheus

.PHONY: image test-kubernetes
image: $(BUILD)/unfreed ## build a container image named IMAGE_NAME, as build/unfreed-image.tar
	$(call print_step,IMAGE,$(BUILD)/unfreed-image.tar)
	$(Q)packaging/kubernetes/build-image '$(IMAGE_NAME)' $< $(BUILD)/unfreed-image.tar

needs-integration-packaging: image

KUBERNETES_BIN ?= $$(scripts/unpack $(MATRIX_CACHE) conda kubernetes-server kubernetes-node kubernetes-client etcd)/bin
test-kubernetes: image $(BUILD)/workloads/glibc/resident $(BUILD)/workloads/glibc/sandbox ## run the DaemonSet under a real kubelet, in a guest (root)
	$(Q)scripts/packages install $(KUBERNETES_PACKAGES)
	$(Q)rm -rf $(KUBERNETES_DIR) && mkdir -p $(KUBERNETES_DIR) && ln $(BUILD)/unfreed-image.tar $(KUBERNETES_DIR)
	$(Q)packaging/kubernetes/build-image localhost/resident:test $(word 2,$^) $(KUBERNETES_DIR)/resident.tar
	$(Q)packaging/kubernetes/build-image localhost/pause:test $(word 3,$^) $(KUBERNETES_DIR)/pause.tar
	$(Q)bin=$(KUBERNETES_BIN) && tests/kubernetes/control-plane "$$bin" $(KUBERNETES_DIR) && \
		tests/vm/run --icount --timeout 3600 tests/kubernetes/node "$$bin" $(KUBERNETES_DIR)
