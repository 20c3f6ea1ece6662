//! The parts of a binding.

use k8s_openapi::api::rbac::v1::{RoleRef, Subject};

use crate::kinds::Kind;

pub fn role_ref(kind: &str, name: String) -> RoleRef {
    RoleRef { api_group: "rbac.authorization.k8s.io".into(), kind: kind.into(), name }
}

pub fn subject(namespace: String, name: String) -> Subject {
    Subject { kind: Kind::ServiceAccount.name().into(), namespace: Some(namespace), name, api_group: None }
}
