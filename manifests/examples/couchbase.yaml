# Nine Couchbase servers in three zones. The group names are the values of the nodes' zone label.
# It has no volumes, so its data goes with its pods: docs/server-groups.md has a durable cluster.
apiVersion: couchbase.zonewise.io/v1alpha1
kind: CouchbaseCluster
metadata:
  name: couchbase
spec:
  serverGroups:
    - ServerGroup1
    - ServerGroup2
    - ServerGroup3
  servers:
    - name: ServerClass1
      services:
        - data
      size: 7
    - name: ServerClass2
      services:
        - query
      serverGroups:
        - ServerGroup1
        - ServerGroup2
      size: 2
