package main

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/nicd/nicd/internal/support/text"
)

const (
	// A node's record is a ConfigMap with this prefix and label. A record changes only with the node's ports, so
	// watching all of them costs nothing in a steady cluster, as watching the Nodes would.
	recordPrefix = "node-"
	recordLabel  = "app.kubernetes.io/component"
	recordValue  = "nicd-member"

	agentName      = "nicd-agent"
	requestTimeout = 10 * time.Second
	maxMessage     = 1000
)

type object = map[string]any

// A kubeClient is one node's access to the API server. It uses the dynamic client, which is far smaller than the
// typed one.
type kubeClient struct {
	node                      string
	nodes, configMaps, events dynamic.ResourceInterface
	store                     cache.Store
	watcher                   cache.Controller
}

// A kubeNode is what the agent reads of a Node.
type kubeNode struct {
	Metadata struct{ Name, UID string }
	Status   struct{ Conditions []condition }
}

func (n kubeNode) reference() object {
	return object{"apiVersion": "v1", "kind": "Node", "name": n.Metadata.Name, "uid": n.Metadata.UID}
}

func newKubeClient(node, namespace string) (*kubeClient, error) {
	if node == "" || namespace == "" {
		return nil, errors.New("NODE_NAME and POD_NAMESPACE must be set")
	}
	access, err := rest.InClusterConfig()
	if err != nil {
		return nil, err
	}
	access.UserAgent = agentName
	client, err := dynamic.NewForConfig(access)
	if err != nil {
		return nil, err
	}
	core := schema.GroupVersion{Version: "v1"}
	k := &kubeClient{
		node:       node,
		nodes:      client.Resource(core.WithResource("nodes")),
		configMaps: client.Resource(core.WithResource("configmaps")).Namespace(namespace),
		// Kubernetes keeps the events of an object without a namespace in the default namespace.
		events: client.Resource(core.WithResource("events")).Namespace(metav1.NamespaceDefault),
	}
	k.store, k.watcher = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: &cache.ListWatch{ListWithContextFunc: k.list, WatchFuncWithContext: k.watch},
		ObjectType:    &unstructured.Unstructured{},
		Handler:       cache.ResourceEventHandlerFuncs{},
	})
	return k, nil
}

func (k *kubeClient) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	options.LabelSelector = recordLabel + "=" + recordValue
	return k.configMaps.List(ctx, options)
}

func (k *kubeClient) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.LabelSelector = recordLabel + "=" + recordValue
	return k.configMaps.Watch(ctx, options)
}

// watchRecords keeps the records current until ctx ends.
func (k *kubeClient) watchRecords(ctx context.Context) { k.watcher.RunWithContext(ctx) }

// records returns the latest records, without a request. It returns nil until the server has first answered.
func (k *kubeClient) records() []record {
	if !k.watcher.HasSynced() {
		return nil
	}
	records := []record{}
	for _, item := range k.store.List() {
		stored := item.(*unstructured.Unstructured)
		if name, isRecord := strings.CutPrefix(stored.GetName(), recordPrefix); isRecord {
			ports, _, _ := unstructured.NestedString(stored.Object, "data", "ports") // record.node rejects ""
			records = append(records, record{name, stored.GetCreationTimestamp().Time, ports})
		}
	}
	return records
}

func (k *kubeClient) readNode(ctx context.Context) (self kubeNode, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stored, err := k.nodes.Get(ctx, k.node, metav1.GetOptions{}, "status")
	if err != nil {
		return self, err
	}
	encoded, err := stored.MarshalJSON()
	if err != nil {
		return self, err
	}
	err = json.Unmarshal(encoded, &self)
	return self, err
}

// publish writes this node's record. The Node owns the record, so Kubernetes deletes the two together.
func (k *kubeClient) publish(ctx context.Context, ports string) error {
	self, err := k.readNode(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	name := recordPrefix + k.node
	_, err = k.configMaps.Apply(ctx, name, &unstructured.Unstructured{Object: object{
		"apiVersion": "v1",
		"kind":       "ConfigMap",
		"metadata": object{
			"name":            name,
			"labels":          object{recordLabel: recordValue},
			"ownerReferences": []any{self.reference()},
		},
		"data": object{"ports": ports},
	}}, metav1.ApplyOptions{FieldManager: agentName, Force: true})
	return err
}

func (k *kubeClient) setConditions(ctx context.Context, conditions []condition) error {
	for i := range conditions {
		conditions[i].Message = asMessage(conditions[i].Message)
	}
	patch, err := json.Marshal(object{"status": object{"conditions": conditions}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = k.nodes.Patch(ctx, k.node, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

func (k *kubeClient) addEvent(ctx context.Context, self kubeNode, isWarning bool, reason, message string) error {
	kind := "Normal"
	if isWarning {
		kind = "Warning"
	}
	now := time.Now().UTC().Format(time.RFC3339)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := k.events.Create(ctx, &unstructured.Unstructured{Object: object{
		"apiVersion":     "v1",
		"kind":           "Event",
		"metadata":       object{"generateName": "nicd-"},
		"involvedObject": self.reference(),
		"source":         object{"component": agentName, "host": k.node},
		"type":           kind,
		"reason":         reason,
		"message":        asMessage(message),
		"firstTimestamp": now,
		"lastTimestamp":  now,
		"count":          int64(1),
	}}, metav1.CreateOptions{})
	return err
}

// asMessage makes a text safe for a terminal, and short enough for an event.
func asMessage(message string) string {
	message = text.OneLine(message)
	return strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")
}
