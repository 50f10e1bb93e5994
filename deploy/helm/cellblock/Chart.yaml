apiVersion: v2
name: cellblock
description: A Jupyter kernel gateway with a gVisor sandbox for each session
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
