classes:
- groups:
  - members: 2
    name: zone-a
    ready: 2
  - members: 1
    name: zone-b
    ready: 1
  - members: 1
    name: zone-c
    ready: 1
  name: data
- groups:
  - members: 1
    name: zone-a
    ready: 1
  - members: 1
    name: zone-d
    ready: 0
  name: query
conditions:
- lastTransitionTime: "2001-09-09T01:46:40Z"
  message: orders-0005 waits for a node
  reason: NoUsableNode
  status: "False"
  type: Ready
kind: CouchbaseCluster
name: orders
namespace: shop
pending:
- class: query
  group: zone-d
  member: orders-0005
  message: waits, because no node has the label topology.kubernetes.io/zone=zone-d
  reason: NoUsableNode
sizes:
  data: 4
  query: 2
withoutZone:
  lostVBuckets: 0
  members:
  - orders-0001
  survivors: 4
  voters: 5
  zone: zone-b
