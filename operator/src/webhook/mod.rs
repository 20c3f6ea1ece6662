//! The admission webhooks: one that injects sidecars and never refuses a pod, and one that checks pipelines.

mod cache;
mod certificate;
mod pipelines;
mod pods;
mod review;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Request, Response, StatusCode, body::Incoming};
use kube::Client;
use millrace_transport::net::{self, http};
use std::sync::Arc;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{agent::Availability, error::Error, metrics, settings::Settings};
use pipelines::PipelineWebhook;
use pods::PodWebhook;

struct Webhooks {
    pods: PodWebhook,
    pipelines: PipelineWebhook,
}

#[derive(Clone, Copy)]
enum Route {
    Pods,
    Pipelines,
}

impl Route {
    fn label(self) -> &'static str {
        match self {
            Self::Pods => "pods",
            Self::Pipelines => "pipelines",
        }
    }
}

/// Calls `on_ready` once it has a certificate that the API server trusts, and knows every pipeline.
pub async fn serve(
    client: Client,
    settings: Arc<Settings>,
    agent: watch::Receiver<Availability>,
    on_ready: impl FnOnce(),
) -> Result<(), Error> {
    let listener = net::bind(([0, 0, 0, 0], settings.webhook_port).into())?;
    let mut tls = certificate::keep_current(client.clone(), settings.clone());
    let pods = PodWebhook::start(client.clone(), settings.clone(), agent).await;
    let webhooks = Arc::new(Webhooks { pods, pipelines: PipelineWebhook::new(client, settings) });
    let _ = tls.wait_for(Option::is_some).await;
    on_ready();
    loop {
        let (socket, _) = net::accept(&listener).await;
        let Some(config) = tls.borrow().clone() else { continue };
        let webhooks = webhooks.clone();
        tokio::spawn(async move {
            if let Ok(stream) = net::with_timeout(net::HANDSHAKE_TIME, TlsAcceptor::from(config).accept(socket)).await {
                http::serve(stream, |request| webhooks.answer(request)).await;
            }
        });
    }
}

impl Webhooks {
    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let route = if request.uri().path() == "/pods" { Route::Pods } else { Route::Pipelines };
        let _timer = metrics::ADMISSION_TIME.with_label_values(&[route.label()]).start_timer();
        let Some(review) = review::read(request.into_body()).await else {
            return http::text(StatusCode::BAD_REQUEST, "not an AdmissionReview");
        };
        let (outcome, response) = match route {
            Route::Pods => self.pods.admit(&review).await,
            Route::Pipelines => self.pipelines.admit(&review).await,
        };
        metrics::ADMISSIONS.with_label_values(&[outcome.label()]).inc();
        let body = serde_json::to_vec(&response.into_review()).expect("plain data");
        http::reply(StatusCode::OK, "application/json", body)
    }
}
