package main

import (
	"context"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

func showCouchbase(ctx context.Context, c *framework.Cluster) error {
	fmt.Print("\nCouchbase (a simulator of its REST API): where the scheduler put the members of each class\n\n")
	var couchbase *v1alpha1.CouchbaseCluster
	if err := framework.Await(ctx, func() (err error) {
		couchbase, err = c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters("default").Get(ctx, "couchbase", metav1.GetOptions{})
		if err == nil && !meta.IsStatusConditionTrue(couchbase.Status.Conditions, v1alpha1.ConditionReady) {
			err = fmt.Errorf("the CouchbaseCluster is not ready: %+v", couchbase.Status.Conditions)
		}
		return err
	}); err != nil {
		return err
	}

	header := []string{"CLASS"}
	for _, node := range nodes {
		header = append(header, node.Zone)
	}
	rows := [][]string{header}
	for _, class := range couchbase.Status.Classes {
		selector := labels.Set{v1alpha1.LabelCluster: couchbase.Name, v1alpha1.LabelClass: class.Name}
		pods, err := c.Kube.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
		if err != nil {
			return err
		}
		row := []string{class.Name}
		for _, node := range nodes {
			row = append(row, strconv.Itoa(len(onNode(pods.Items, node))))
		}
		rows = append(rows, row)
	}
	return printTable(rows)
}
