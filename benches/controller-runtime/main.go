// The controller-runtime contender: managedFields stripped, no client rate limit, protobuf for built-in kinds, no
// copies on cached reads, and no runs for a widget's own status. It takes WORK and COUNT, like the others.
package main

import (
	"context"
	"maps"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	concurrency = 16
	requeue     = 5 * time.Second
	slowRun     = 5 * time.Millisecond
)

func main() {
	ctrl.SetLogger(logr.Discard())
	task := newTask(os.Args[1], must(strconv.Atoi(os.Args[2])))
	manager := newManager()
	api := manager.GetClient()
	build := ctrl.NewControllerManagedBy(manager).WithOptions(controller.Options{MaxConcurrentReconciles: concurrency})

	if task.work == "pods" {
		check(build.For(&corev1.Pod{}).Complete(reconcile.AsReconciler(api, reconcileFunc[*corev1.Pod](
			func(_ context.Context, pod *corev1.Pod) (ctrl.Result, error) {
				task.countRun(pod.Name, pod.Spec.NodeName != "", 0)
				return ctrl.Result{}, nil
			}))))
	} else {
		build = build.For(&Widget{}, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
		if task.work == "converge" {
			build = build.Owns(&corev1.ConfigMap{})
		}
		check(build.Complete(reconcile.AsReconciler(api, reconcileFunc[*Widget](
			func(ctx context.Context, widget *Widget) (ctrl.Result, error) {
				return reconcileWidget(ctx, api, task, widget)
			}))))
	}
	check(manager.Start(ctrl.SetupSignalHandler()))
}

func newManager() ctrl.Manager {
	scheme := runtime.NewScheme()
	check(corev1.AddToScheme(scheme))
	scheme.AddKnownTypes(widgets, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, widgets)

	// A fixed mapper spares it discovery, which the others do not do either.
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(widgets.WithKind("Widget"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)

	caching := cache.Options{DefaultTransform: cache.TransformStripManagedFields(), DefaultUnsafeDisableDeepCopy: new(true)}
	if namespace := os.Getenv("NAMESPACE"); namespace != "" {
		caching.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	config := ctrl.GetConfigOrDie()
	config.QPS, config.DisableCompression = -1, true
	return must(ctrl.NewManager(config, ctrl.Options{
		Scheme:         scheme,
		Cache:          caching,
		Metrics:        metricsserver.Options{BindAddress: "127.0.0.1:0"},
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mapper, nil },
	}))
}

func reconcileWidget(ctx context.Context, api client.Client, task *task, widget *Widget) (ctrl.Result, error) {
	if task.work == "converge" {
		if err := converge(ctx, api, widget); err != nil {
			return ctrl.Result{}, err
		}
	}
	task.countRun(widget.Name, widget.Spec.Last, widget.Spec.SentAt)
	switch task.work {
	case "urgent":
		time.Sleep(slowRun)
	case "timers":
		return ctrl.Result{RequeueAfter: requeue}, nil
	}
	return ctrl.Result{}, nil
}

func converge(ctx context.Context, api client.Client, widget *Widget) error {
	data := map[string]string{"image": widget.Spec.Image}
	var cached corev1.ConfigMap
	if err := api.Get(ctx, client.ObjectKeyFromObject(widget), &cached); err != nil || !maps.Equal(cached.Data, data) {
		owner := applymeta.OwnerReference().WithAPIVersion(widgets.String()).WithKind("Widget").
			WithName(widget.Name).WithUID(widget.UID).WithController(true)
		child := applycore.ConfigMap(widget.Name, widget.Namespace).WithData(data).WithOwnerReferences(owner)
		if err := api.Apply(ctx, child, client.FieldOwner("bench"), client.ForceOwnership); err != nil {
			return err
		}
	}
	if widget.Status.Child == widget.Name {
		return nil
	}
	updated := widget.DeepCopyObject().(*Widget)
	updated.Status.Child = widget.Name
	return api.Status().Patch(ctx, updated, client.MergeFrom(widget))
}

type reconcileFunc[T client.Object] func(context.Context, T) (ctrl.Result, error)

func (f reconcileFunc[T]) Reconcile(ctx context.Context, object T) (ctrl.Result, error) {
	return f(ctx, object)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
