//! An authority and the certificates that it signs, kept together in one Secret.
//!
//! The authority lasts ten years and the certificates much less. Old and new certificates are both trusted, so
//! renewing them needs no order among the pods that use them.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};
use xxhash_rust::xxh3::xxh3_64;

/// Removing this annotation renews the certificates.
const RENEW_AT: &str = "millrace.dev/renew-at";
const AUTHORITY_ENDS: &str = "millrace.dev/authority-ends";
const CHECKSUM: &str = "millrace.dev/checksum";
const AUTHORITY_LIFETIME: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);
/// Nodes' clocks differ.
const BACKDATING: SignedDuration = SignedDuration::from_hours(1);

pub const AUTHORITY: &str = "ca.crt";
const AUTHORITY_KEY: &str = "ca.key";

/// Becomes the keys `NAME.crt` and `NAME.key`.
pub struct Holder {
    pub name: &'static str,
    /// The name that it serves under. Without one, it can only be a client.
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    pub pems: BTreeMap<String, String>,
    renew_at: Option<Timestamp>,
    authority_ends: Timestamp,
}

pub fn renew_at(annotations: &BTreeMap<String, String>) -> Option<Timestamp> {
    annotations.get(RENEW_AT)?.parse().ok()
}

fn parameters(
    name: &str,
    now: Timestamp,
    ends: Timestamp,
    hosts: Vec<String>,
) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, format!("millrace {name}"));
    parameters.not_before = std::time::SystemTime::from(now - BACKDATING).into();
    parameters.not_after = std::time::SystemTime::from(ends).into();
    Ok(parameters)
}

impl Bundle {
    /// `None` if the Secret is not as the operator left it.
    pub fn read(secret: &Secret) -> Option<Self> {
        let data = secret
            .data
            .iter()
            .flatten()
            .map(|(key, value)| Some((key.clone(), String::from_utf8(value.0.clone()).ok()?)));
        let annotations = secret.annotations();
        let pems = data
            .filter(|entry| entry.as_ref().is_none_or(|(key, _)| key.ends_with(".crt") || key.ends_with(".key")))
            .collect::<Option<_>>()?;
        let bundle = Self {
            pems,
            renew_at: renew_at(annotations),
            authority_ends: annotations.get(AUTHORITY_ENDS)?.parse().ok()?,
        };
        (annotations.get(CHECKSUM) == Some(&bundle.checksum())).then_some(bundle)
    }

    fn checksum(&self) -> String {
        format!("{:016x}", xxh3_64(json!(self.pems).to_string().as_bytes()))
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.renew_at.is_none_or(|at| at <= now)
    }

    /// New certificates, from the authority of `old` if that will outlast them. They are due at two thirds of
    /// their `lifetime`.
    pub fn issue(
        old: Option<&Self>,
        holders: &[Holder],
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<Self, rcgen::Error> {
        let ends = now.saturating_add(lifetime).unwrap_or(Timestamp::MAX).min(now + AUTHORITY_LIFETIME / 2);
        let old = old
            .filter(|old| old.authority_ends > ends)
            .and_then(|old| Some((old.pems.get(AUTHORITY)?, old.pems.get(AUTHORITY_KEY)?, old.authority_ends)));
        let authority_ends = old.map_or(now + AUTHORITY_LIFETIME, |(.., ends)| ends);
        let mut authority = parameters("authority", now, authority_ends, Vec::new())?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = old.map_or_else(KeyPair::generate, |(_, key, _)| KeyPair::from_pem(key))?;
        let certificate =
            old.map_or_else(|| authority.self_signed(&key).map(|it| it.pem()), |(pem, ..)| Ok(pem.clone()))?;
        let mut pems = BTreeMap::from([(AUTHORITY.into(), certificate), (AUTHORITY_KEY.into(), key.serialize_pem())]);
        let issuer = Issuer::new(authority, key);
        for Holder { name, host } in holders {
            let mut leaf = parameters(name, now, ends, host.iter().cloned().collect())?;
            let key = KeyPair::generate()?;
            leaf.extended_key_usages = [ExtendedKeyUsagePurpose::ClientAuth]
                .into_iter()
                .chain(host.as_ref().map(|_| ExtendedKeyUsagePurpose::ServerAuth))
                .collect();
            pems.insert(format!("{name}.crt"), leaf.signed_by(&key, &issuer)?.pem());
            pems.insert(format!("{name}.key"), key.serialize_pem());
        }
        Ok(Self { pems, renew_at: Some(now + ends.duration_since(now) * 2 / 3), authority_ends })
    }

    pub fn secret(&self, mut metadata: Value) -> Value {
        metadata["annotations"] = json!({RENEW_AT: self.renew_at.map(|at| at.to_string()), AUTHORITY_ENDS: self.authority_ends.to_string(), CHECKSUM: self.checksum()});
        let data: BTreeMap<_, _> = self.pems.iter().map(|(key, pem)| (key, ByteString(pem.clone().into()))).collect();
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    }
}

/// The part of a projected volume that gives one holder its three files, and no one's key but its own.
pub fn projection(secret: &str, holder: &str, folder: &str) -> Value {
    let files =
        [(AUTHORITY.into(), "ca.crt"), (format!("{holder}.crt"), "tls.crt"), (format!("{holder}.key"), "tls.key")];
    let items = files.map(|(key, file): (String, _)| json!({"key": key, "path": format!("{folder}/{file}")}));
    json!({"secret": {"name": secret, "optional": true, "items": items}})
}
