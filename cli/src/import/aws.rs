//! What the importers of S3 and of Amazon's OpenSearch share.

pub const OWN_IDENTITY: &str = "Millrace signs in with credentials, the AWS_* variables, a web identity or a container's \
    agent, and never with an EC2 instance profile or ~/.aws";

/// A sink's `path`, which can have no empty part.
pub fn folder_in_bucket(folder: &str) -> String {
    let parts: Vec<_> = folder.split('/').filter(|part| !["", "."].contains(part)).collect();
    if parts.is_empty() { "/".into() } else { parts.join("/") }
}
