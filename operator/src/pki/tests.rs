use millrace_transport::net::tls;
use std::sync::Arc;
use tokio_rustls::rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, UnixTime},
    server::WebPkiClientVerifier,
};

use super::*;

const HOST: &str = "logs-millrace-hop.shop.svc";
const LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);

fn day(number: i64) -> Timestamp {
    "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(24 * number)
}

fn issue(old: Option<&Bundle>, now: Timestamp) -> Bundle {
    let requests = [
        CertificateRequest { identity: Identity::Aggregator, host: Some(HOST.into()) },
        CertificateRequest { identity: Identity::Sidecar, host: None },
    ];
    Bundle::issue(old, &requests, LIFETIME, now).unwrap()
}

/// A pod that has a bundle's CA, and checks its peers at one time.
struct Verifier {
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
    now: UnixTime,
}

impl Verifier {
    fn new(bundle: &Bundle, now: Timestamp) -> Self {
        let mut roots = RootCertStore::empty();
        let trusted = bundle.pems.get(TRUSTED).map_or(bundle.ca_certificate(), String::as_str);
        roots.add_parsable_certificates(tls::certificates(trusted).unwrap());
        let own = tls::server_config(None, bundle.certificate(Identity::Aggregator), bundle.key(Identity::Aggregator));
        let provider = own.unwrap().crypto_provider().clone();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second() as u64));
        Self { roots: roots.into(), provider, now }
    }

    fn accepts_server(&self, certificate: &str, host: &str) -> bool {
        let builder = WebPkiServerVerifier::builder_with_provider(self.roots.clone(), self.provider.clone());
        let name = host.try_into().unwrap();
        builder.build().unwrap().verify_server_cert(&der(certificate), &[], &name, &[], self.now).is_ok()
    }

    fn accepts_client(&self, certificate: &str) -> bool {
        let builder = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), self.provider.clone());
        builder.build().unwrap().verify_client_cert(&der(certificate), &[], self.now).is_ok()
    }

    fn accepts_both_tiers(&self, peers: &Bundle) -> bool {
        self.accepts_server(peers.certificate(Identity::Aggregator), HOST)
            && self.accepts_client(peers.certificate(Identity::Sidecar))
    }
}

fn der(pem: &str) -> CertificateDer<'static> {
    tls::certificates(pem).unwrap().remove(0)
}

#[test]
fn an_aggregator_can_serve_and_call_and_a_sidecar_can_only_call() {
    let bundle = issue(None, day(0));
    let verifier = Verifier::new(&bundle, day(0));
    assert!(verifier.accepts_both_tiers(&bundle));
    assert!(verifier.accepts_client(bundle.certificate(Identity::Aggregator)));
    assert!(!verifier.accepts_server(bundle.certificate(Identity::Aggregator), "other-millrace-hop.shop.svc"));
    assert!(!verifier.accepts_server(bundle.certificate(Identity::Sidecar), HOST));
}

#[test]
fn another_pipelines_certificate_is_not_accepted() {
    let verifier = Verifier::new(&issue(None, day(0)), day(0));
    assert!(!verifier.accepts_client(issue(None, day(0)).certificate(Identity::Sidecar)));
}

#[test]
fn certificates_are_due_well_before_they_expire_and_suit_a_slow_clock() {
    let bundle = issue(None, day(0));
    assert!(!bundle.is_due(day(59)));
    assert!(bundle.is_due(day(60)));
    assert!(Verifier::new(&bundle, day(0) - SignedDuration::from_mins(30)).accepts_both_tiers(&bundle));
    assert!(Verifier::new(&bundle, day(89)).accepts_both_tiers(&bundle));
    assert!(!Verifier::new(&bundle, day(91)).accepts_both_tiers(&bundle));
}

#[test]
fn pods_with_old_and_with_renewed_files_accept_each_other() {
    let old = issue(None, day(0));
    let stored = Bundle::from_secret(&old.to_secret(ObjectMeta::default())).unwrap();
    let new = issue(Some(&stored), day(60));
    assert_ne!(new.key(Identity::Sidecar), old.key(Identity::Sidecar));
    assert!(Verifier::new(&old, day(61)).accepts_both_tiers(&new));
    assert!(Verifier::new(&new, day(61)).accepts_both_tiers(&old));
    assert!(Verifier::new(&old, day(149)).accepts_both_tiers(&new));
    assert!(!new.is_due(day(119)));
}

#[test]
fn a_certificate_authority_is_replaced_before_it_expires() {
    let old = issue(None, day(0));
    assert_eq!(issue(Some(&old), day(3650 - 91)).ca_certificate(), old.ca_certificate());
    let new = issue(Some(&old), day(3650 - 89));
    assert_ne!(new.ca_certificate(), old.ca_certificate());
    assert!(Verifier::new(&new, day(3650)).accepts_both_tiers(&new));
}

#[test]
fn removing_the_annotation_renews_and_an_edited_secret_is_not_trusted() {
    let bundle = issue(None, day(0));
    let mut secret = bundle.to_secret(ObjectMeta::default());
    assert!(!is_due(secret.annotations(), day(1)));
    assert_eq!(Bundle::from_secret(&secret), Some(bundle));

    secret.annotations_mut().remove(RENEW_AT);
    assert!(is_due(secret.annotations(), day(1)));
    assert!(Bundle::from_secret(&secret).unwrap().is_due(day(1)));

    secret.data.as_mut().unwrap().insert("sidecar.crt".into(), ByteString("edited".into()));
    assert_eq!(Bundle::from_secret(&secret), None);
}

#[test]
fn a_stored_bundle_can_come_to_trust_the_agent_and_cease_to_with_the_same_keys() {
    let request = CertificateRequest { identity: Identity::Agent, host: None };
    let agent = Bundle::issue(None, &[request], LIFETIME, day(0)).unwrap();
    let accepts_agent =
        |bundle: &Bundle| Verifier::new(bundle, day(0)).accepts_client(agent.certificate(Identity::Agent));
    let released = issue(None, day(0));
    assert!(!accepts_agent(&released));

    let secret = released.clone().trusting_agent(Some(agent.ca_certificate())).to_secret(ObjectMeta::default());
    let trusting = Bundle::from_secret(&secret).unwrap();
    assert!(accepts_agent(&trusting));
    assert_eq!(trusting.trusted_agent(), Some(agent.ca_certificate()));
    let verifier = Verifier::new(&trusting, day(0));
    assert!(verifier.accepts_both_tiers(&released));
    assert!(!verifier.accepts_client(issue(None, day(0)).certificate(Identity::Sidecar)));
    assert!(!accepts_agent(&trusting.trusting_agent(None)));
}
