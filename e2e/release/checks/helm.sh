#!/usr/bin/env bash
# Installs the chart in a real API server on loopback. There is no kubelet, so no pod runs.
source "$(dirname "$0")/common.sh"
need helm kubectl kube-apiserver etcd openssl
export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/cache HELM_CACHE_HOME=$work/cache

store=http://127.0.0.1:$(free_port) port=$(free_port) token=$(openssl rand -hex 16)
openssl genrsa -out "$work/accounts.key" 2048 2>/dev/null
echo "$token,admin,admin,system:masters" >"$work/tokens.csv"
start etcd etcd --data-dir "$work/etcd" --listen-client-urls "$store" --advertise-client-urls "$store" \
	--listen-peer-urls "http://127.0.0.1:$(free_port)"
start api kube-apiserver --etcd-servers "$store" --cert-dir "$work" --secure-port "$port" \
	--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
	--token-auth-file "$work/tokens.csv" --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24 \
	--service-account-issuer https://127.0.0.1 --service-account-key-file "$work/accounts.key" \
	--service-account-signing-key-file "$work/accounts.key"
{
	kubectl config set-cluster test --server "https://127.0.0.1:$port" --certificate-authority "$work/apiserver.crt"
	kubectl config set-credentials test --token "$token"
	kubectl config set-context test --cluster test --user test --namespace cells
	kubectl config use-context test
} >/dev/null
await "the API server is ready" kubectl get --raw /readyz
kubectl create namespace cells
kubectl version

chart=deploy/helm/cellblock
least=(--set "image.repository=cellblock,s3=s3://cells,redis=redis://redis")
most=(--values e2e/release/checks/values.yaml)
field() { kubectl get "$1" -o jsonpath="{$2}"; }
variable() { field "deployment/$1" ".spec.template.spec.containers[0].env[?(@.name=='$2')].value"; }

say "Values that are missing or wrong are refused"
refuses "set image.repository" helm template $chart "${least[@]}" --set image.repository=
refuses "set s3" helm template $chart "${least[@]}" --set s3=
refuses "set redis" helm template $chart "${least[@]}" --set redis=
refuses "replicaz" helm template $chart "${least[@]}" --set replicaz=2
refuses "redis" helm template $chart "${least[@]}" --set redis=redis:6379
refuses "memory" helm template $chart "${least[@]}" --set resources.limits.memory=16GB
refuses "existingSecret" helm template cellblock $chart "${least[@]}" --set existingSecret=cellblock

# check_release NAME VALUES... Strict validation finds unknown fields, and a pod meets more rules than its template.
check_release() {
	helm lint --quiet --strict $chart "${@:2}"
	helm template "$1" $chart "${@:2}" | kubectl apply --server-side --dry-run=server --validate=strict --warnings-as-errors -f -
	helm install "$1" $chart "${@:2}" >/dev/null
	kubectl get "deployment/$1" -o json | jq '.spec.template | .metadata.name = "one" | . + {apiVersion: "v1", kind: "Pod"}' |
		kubectl create --dry-run=server --warnings-as-errors -f -
}

say "The fewest values install, and an upgrade keeps the token"
check_release cellblock "${least[@]}"
expect 12288MiB variable cellblock CELLBLOCK_LIVE_MEMORY
generated=$(field secret/cellblock .data.CELLBLOCK_TOKEN)
((${#generated} >= 40)) || die "no token was generated"
helm upgrade cellblock $chart "${least[@]}" --set replicas=5 >/dev/null
expect "$generated" field secret/cellblock .data.CELLBLOCK_TOKEN
expect 5 field deployment/cellblock .spec.replicas

say "So do all the others"
check_release cellblock-full "${most[@]}"
expect 750MiB variable cellblock-full CELLBLOCK_LIVE_MEMORY
expect ']:8891' variable cellblock-full CELLBLOCK_CLUSTER_ADVERTISE
expect /kernels/readyz field deployment/cellblock-full '.spec.template.spec.containers[0].readinessProbe.httpGet.path'
expect 40 field horizontalpodautoscaler/cellblock-full .spec.maxReplicas
refuses "out of bounds" field networkpolicy/cellblock-full '.spec.ingress[1]'

say "The gateway knows every variable that the chart sets"
flags=$(bin/cellblock serve --help; bin/cellblock drain --help)
for name in $(helm template $chart "${most[@]}" | grep -o 'CELLBLOCK_[A-Z0-9_]\+' | sort -u); do
	flag=--$(tr A-Z_ a-z- <<<"${name#CELLBLOCK_}")
	[[ $flags == *" $flag "* ]] || die "the chart sets $name, and there is no $flag"
done

helm uninstall cellblock cellblock-full
