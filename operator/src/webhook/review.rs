//! An admission request, and how it ended.

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use kube::core::{
    DynamicObject,
    admission::{AdmissionRequest, AdmissionReview},
};

const MAX_BYTES: usize = 8 << 20;

pub type Review = AdmissionRequest<DynamicObject>;

pub async fn read(body: Incoming) -> Option<Review> {
    let bytes = Limited::new(body, MAX_BYTES).collect().await.ok()?.to_bytes();
    let review: AdmissionReview<DynamicObject> = serde_json::from_slice(&bytes).ok()?;
    review.try_into().ok()
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// No pipeline selects the pod, or it has opted out.
    Unmatched,
    /// The pod has its sidecar already.
    Unchanged,
    Injected,
    /// The pod matches, and the node agent does all that is asked.
    LeftToAgent,
    /// The pod matches, and cannot have a sidecar.
    NotInjected,
    Valid,
    Invalid,
    /// The pipeline's author lacks a permission.
    Forbidden,
}

impl Outcome {
    /// In `millrace_operator_admissions_total`.
    pub fn label(self) -> &'static str {
        match self {
            Self::Unmatched => "unmatched",
            Self::Unchanged => "unchanged",
            Self::Injected => "injected",
            Self::LeftToAgent => "left_to_agent",
            Self::NotInjected => "left_out",
            Self::Valid => "valid",
            Self::Invalid => "invalid",
            Self::Forbidden => "forbidden",
        }
    }
}
