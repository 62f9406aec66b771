# The Kubernetes tests need a real control plane. Without micromamba to install one, they say that they
# were skipped.
ifneq ($(shell command -v micromamba),)
test: target/kubernetes/bin/kube-apiserver
test: export FABPROV_KUBERNETES := required
endif

target/kubernetes/bin/kube-apiserver:
	micromamba create --yes --quiet --prefix $(CURDIR)/target/kubernetes --override-channels --channel conda-forge \
	  kubernetes-server=1.34 kubernetes-client=1.34 etcd
