# shellcheck shell=bash
# The test cluster's certificates and kubeconfigs.

cert() { # NAME SUBJECT [SANS]
  local p=$DIR/pki
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj "$2" \
    -CA "$p/ca.crt" -CAkey "$p/ca.key" -keyout "$p/$1.key" -out "$p/$1.crt" \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    ${3:+-addext "subjectAltName=$3"} 2>>"$DIR/log/openssl.log"
}

identity() { # NAME SUBJECT [SANS]: a certificate, and DIR/NAME.conf that uses it
  cert "$@"
  cat >"$DIR/$1.conf" <<E
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "https://$API_IP:6443", certificate-authority: "$DIR/pki/ca.crt"}}]
users: [{name: $1, user: {client-certificate: "$DIR/pki/$1.crt", client-key: "$DIR/pki/$1.key"}}]
contexts: [{name: local, context: {cluster: local, user: $1}}]
current-context: local
E
}

make_pki() {
  local p=$DIR/pki n
  mkdir -m 700 "$p"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=local-ca \
    -keyout "$p/ca.key" -out "$p/ca.crt" 2>>"$DIR/log/openssl.log"
  openssl ecparam -name prime256v1 -genkey -noout -out "$p/sa.key"
  cert apiserver /CN=kube-apiserver \
    "IP:$API_IP,IP:10.96.0.1,IP:127.0.0.1,DNS:kubernetes,DNS:kubernetes.default,DNS:kubernetes.default.svc"
  identity admin /O=system:masters/CN=admin
  identity controller-manager /CN=system:kube-controller-manager
  identity scheduler /CN=system:kube-scheduler
  identity proxy /CN=system:kube-proxy
  for ((n = 1; n <= NODES; n++)); do
    identity "node$n" "/O=system:nodes/CN=system:node:node$n" "IP:$(node_ip "$n"),DNS:node$n"
  done
}
