//! The findings about Slurm and Kubernetes.

codes! {
    "Slurm and Kubernetes"


}
