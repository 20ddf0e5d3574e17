package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var widgets = schema.GroupVersion{Group: "bench.example.com", Version: "v1"}

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Serial int64    `json:"serial"`
		Last   bool     `json:"last"`
		SentAt int64    `json:"sentAt"`
		Image  string   `json:"image"`
		Hosts  []string `json:"hosts"`
	} `json:"spec"`
	Status struct {
		Child string `json:"child"`
	} `json:"status,omitzero"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	twin := *w
	w.ObjectMeta.DeepCopyInto(&twin.ObjectMeta)
	twin.Spec.Hosts = slices.Clone(w.Spec.Hosts)
	return &twin
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	twin := *l
	twin.Items = make([]Widget, len(l.Items))
	for index := range l.Items {
		twin.Items[index] = *l.Items[index].DeepCopyObject().(*Widget)
	}
	return &twin
}
