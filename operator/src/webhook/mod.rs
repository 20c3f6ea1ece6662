//! The admission webhooks: one that injects sidecars and never refuses a pod, and one that checks pipelines.

mod certificate;
mod pipelines;
mod pods;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response, StatusCode, body::Incoming};
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use kube::{
    Api, Client,
    core::{
        DeserializeGuard, DynamicObject, PartialObjectMeta,
        admission::{AdmissionRequest, AdmissionReview},
    },
    runtime::reflector::Store,
};
use millrace_crds::LogPipeline;
use millrace_transport::net::{self, http};
use std::sync::Arc;
use tokio_rustls::TlsAcceptor;

use crate::{Error, Settings, metrics, watch};

const LARGEST_REVIEW: usize = 8 << 20;

type Review = AdmissionRequest<DynamicObject>;

struct Webhook {
    client: Client,
    settings: Arc<Settings>,
    pipelines: Store<DeserializeGuard<LogPipeline>>,
    namespaces: Store<PartialObjectMeta<Namespace>>,
    quotas: Store<PartialObjectMeta<ResourceQuota>>,
    memory: pods::Memory,
}

/// Calls `ready` once it has a certificate that the API server trusts, and knows every pipeline.
pub async fn serve(client: Client, settings: Arc<Settings>, ready: impl FnOnce()) -> Result<(), Error> {
    let listener = net::bind(([0, 0, 0, 0], settings.webhook_port).into())?;
    let (pipelines, changes) = watch::cached(Api::<DeserializeGuard<LogPipeline>>::all(client.clone()), (), "", |it| {
        it.0.iter_mut().for_each(|pipeline| pipeline.status = None);
    });
    tokio::spawn(changes.count());
    let (namespaces, changes) = watch::cached(Api::all(client.clone()), (), "", |_| ());
    tokio::spawn(changes.count());
    let (quotas, changes) = watch::cached(Api::all(client.clone()), (), "", |_| ());
    tokio::spawn(changes.count());
    let mut tls = certificate::keep(client.clone(), settings.clone());
    let _ = tokio::join!(pipelines.wait_until_ready(), namespaces.wait_until_ready(), quotas.wait_until_ready());
    let _ = tls.wait_for(Option::is_some).await;
    ready();
    let webhook =
        Arc::new(Webhook { client, settings, pipelines, namespaces, quotas, memory: pods::Memory::default() });
    loop {
        let (socket, _) = net::accept(&listener).await;
        let webhook = webhook.clone();
        let Some(config) = tls.borrow().clone() else { continue };
        tokio::spawn(async move {
            if let Ok(stream) = net::with_timeout(net::HANDSHAKE_TIME, TlsAcceptor::from(config).accept(socket)).await {
                http::serve(stream, |request| webhook.answer(request)).await;
            }
        });
    }
}

impl Webhook {
    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let name = if request.uri().path() == "/pods" { "pods" } else { "pipelines" };
        let _timer = metrics::ADMISSION_TIME.with_label_values(&[name]).start_timer();
        let body = Limited::new(request.into_body(), LARGEST_REVIEW).collect().await.map(|body| body.to_bytes());
        let review = body.ok().and_then(|body| serde_json::from_slice::<AdmissionReview<DynamicObject>>(&body).ok());
        let Some(Ok::<Review, _>(review)) = review.map(TryInto::try_into) else {
            return http::text(StatusCode::BAD_REQUEST, "not an AdmissionReview");
        };
        let (result, response) =
            if name == "pods" { self.admit_pod(&review).await } else { self.admit_pipeline(&review).await };
        metrics::ADMISSIONS.with_label_values(&[result]).inc();
        http::reply(
            StatusCode::OK,
            "application/json",
            serde_json::to_vec(&response.into_review()).expect("plain data"),
        )
    }
}
