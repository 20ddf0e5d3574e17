// Prints the table by which the runtime turns the protobuf of built-in kinds into their JSON. It reads the field
// numbers and JSON names from Kubernetes' own types. actors/src/core/protobuf/schema.rs describes the format.
package main

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apps "k8s.io/api/apps/v1"
	autoscaling "k8s.io/api/autoscaling/v2"
	batch "k8s.io/api/batch/v1"
	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	networking "k8s.io/api/networking/v1"
	policy "k8s.io/api/policy/v1"
	rbac "k8s.io/api/rbac/v1"
	storage "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The kinds that clusters have many of, and what the API server wraps them in.
var roots = []any{
	core.ConfigMap{}, core.Endpoints{}, core.Event{}, core.LimitRange{}, core.Namespace{}, core.Node{},
	core.PersistentVolume{}, core.PersistentVolumeClaim{}, core.Pod{}, core.ResourceQuota{}, core.Secret{},
	core.Service{}, core.ServiceAccount{}, apps.DaemonSet{}, apps.Deployment{}, apps.ReplicaSet{}, apps.StatefulSet{},
	autoscaling.HorizontalPodAutoscaler{}, batch.CronJob{}, batch.Job{}, coordination.Lease{},
	discovery.EndpointSlice{}, networking.Ingress{}, networking.NetworkPolicy{}, policy.PodDisruptionBudget{},
	rbac.ClusterRole{}, rbac.ClusterRoleBinding{}, rbac.Role{}, rbac.RoleBinding{}, storage.StorageClass{},
	meta.ListMeta{}, meta.PartialObjectMetadata{}, meta.Status{},
}

// A package's API group, where that is not its name and ".k8s.io".
var groups = map[string]string{
	"core": "", "apps": "apps/", "autoscaling": "autoscaling/", "batch": "batch/", "policy": "policy/",
	"rbac": "rbac.authorization.k8s.io/",
}

// The types that write their own JSON.
var leaves = map[reflect.Type]string{
	reflect.TypeFor[[]byte]():             "bytes",
	reflect.TypeFor[meta.FieldsV1]():      "json",
	reflect.TypeFor[meta.MicroTime]():     "microtime",
	reflect.TypeFor[meta.Time]():          "time",
	reflect.TypeFor[intstr.IntOrString](): "intorstring",
	reflect.TypeFor[resource.Quantity]():  "quantity",
}

// The lines of each message. One that is still being described has none yet.
var messages = map[string][]string{}

func main() {
	for _, root := range roots {
		typeName(reflect.TypeOf(root))
	}
	fmt.Println("# Written by `make protobuf` from the field tags of k8s.io/api, which is under the Apache License 2.0.")
	for _, name := range slices.Sorted(maps.Keys(messages)) {
		fmt.Println(strings.Join(messages[name], "\n "))
	}
}

func typeName(of reflect.Type) string {
	if leaf, ok := leaves[of]; ok {
		return leaf
	}
	if _, ok := reflect.PointerTo(of).MethodByName("MarshalJSON"); ok {
		panic(fmt.Sprint(of, " writes its own JSON"))
	}
	switch of.Kind() {
	case reflect.String, reflect.Bool:
		return of.Kind().String()
	case reflect.Int32, reflect.Int64:
		return "int"
	case reflect.Struct:
		return message(of)
	}
	panic(fmt.Sprint("no rule for ", of))
}

func message(of reflect.Type) string {
	path := strings.Split(of.PkgPath(), "/")
	group, ok := groups[path[len(path)-2]]
	if !ok {
		group = path[len(path)-2] + ".k8s.io/"
	}
	name := group + path[len(path)-1] + "." + of.Name()
	if lines, seen := messages[name]; seen {
		if lines == nil {
			panic(name + " contains itself, so the transcoder's depth would have no bound")
		}
		return name
	}
	messages[name] = nil
	lines := []string{name}
	for field := range of.Fields() {
		if field.Type != reflect.TypeFor[meta.TypeMeta]() {
			lines = append(lines, describe(field))
		}
	}
	messages[name] = lines
	return name
}

func describe(field reflect.StructField) string {
	json := strings.Split(field.Tag.Get("json"), ",")
	number := strings.Split(field.Tag.Get("protobuf"), ",")[1]
	if json[0] == "" {
		return fmt.Sprint(number, " - inline keep ", typeName(field.Type))
	}
	of, shape := field.Type, "one"
	_, isLeaf := leaves[of]
	switch {
	case of.Kind() == reflect.Pointer:
		of = of.Elem()
	case of.Kind() == reflect.Slice && !isLeaf:
		of, shape = of.Elem(), "list"
	case of.Kind() == reflect.Map:
		of, shape = of.Elem(), "map"
	}
	// Protobuf leaves out what is nil, and nothing else.
	canBeNil, omitsEmpty := of != field.Type || of.Kind() == reflect.Slice, slices.Contains(json, "omitempty")
	empty := "keep"
	switch {
	case canBeNil && !omitsEmpty:
		empty = "null"
	case of == field.Type && (omitsEmpty && of.Kind() != reflect.Struct || slices.Contains(json, "omitzero")):
		empty = "omit"
	}
	return fmt.Sprint(number, " ", json[0], " ", shape, " ", empty, " ", typeName(of))
}
