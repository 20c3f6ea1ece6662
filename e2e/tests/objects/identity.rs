//! Credentials that come from the pod's identity, and requests for Amazon OpenSearch. Amazon's side is a stand-in, which
//! hands out a real MinIO's temporary credentials.

use millrace_e2e::{MockStore, Process, Rig, http, numbered, tools};
use serde_json::json;
use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use crate::{count, minio::Minio};

fn serve(handler: impl Fn(&http::Request) -> http::Response + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    http::serve(listener, handler);
    url
}

#[test]
fn a_web_identity_and_a_pod_identity_agent_give_credentials_and_without_either_status_says_so() {
    let minio = Minio::start().with_bucket();
    let rig = &minio.rig;
    let port = minio.port;
    minio.pipeline(
        "",
        &[format!(
            "{{name: text, s3: {{bucket: archive, endpoint: 'http://127.0.0.1:{port}', path: logs, format: text}}}}"
        )],
    );
    let issued = minio.curl("sts", "--data 'Action=AssumeRole&Version=2011-06-15'", "");
    let part = |tag: &str| issued.split_once(&format!("<{tag}>")).unwrap().1.split_once('<').unwrap().0;
    let as_json = json!({
        "AccessKeyId": part("AccessKeyId"), "SecretAccessKey": part("SecretAccessKey"),
        "Token": part("SessionToken"), "Expiration": part("Expiration"),
    });
    let as_xml = issued.replace("AssumeRoleRes", "AssumeRoleWithWebIdentityRes");
    let url = serve(move |request| {
        let parameters = format!("{}{}", request.path, String::from_utf8_lossy(&request.body));
        Some(match request.headers.get("authorization") {
            Some(token) if token == "the-token" => (200, as_json.to_string().into()),
            None if parameters.contains("WebIdentityToken=the-token") => (200, as_xml.clone().into()),
            _ => (403, Vec::new()),
        })
    });
    rig.write("token", "the-token");
    let web_identity = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/logs"),
        ("AWS_ENDPOINT_URL_STS", &url),
    ];
    let agent = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token")];
    let start = |variables: &[(&str, &str)]| {
        let mut command = rig.command("run --once -f pipeline.yaml --data-dir run");
        command.env_clear().envs(variables.iter().copied());
        Process::start(command, &rig.path("run"))
    };

    rig.append("a.log", numbered(0..10));
    let run = start(&[]);
    millrace_e2e::eventually(60, || millrace_e2e::contains(run.log(), "there is no AWS identity"));
    drop(run);
    start(&web_identity).until_success();
    rig.append("a.log", numbered(10..20));
    start(&agent).until_success();
    assert_eq!(count(&minio, "test_text", "line", 20), [20; 2]);
}

const BOTOCORE: &str = "
import json, sys
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

signer = SigV4Auth(Credentials('id', 'secret'), 'es', 'eu-west-1')
for sent in json.load(sys.stdin):
    headers = sent['headers']
    names = headers['authorization'].split('SignedHeaders=')[1].split(',')[0].split(';')
    request = AWSRequest(sent['method'], 'http://' + headers['host'] + sent['path'], data=sent['body'].encode())
    assert signer.payload(request) == headers['x-amz-content-sha256']
    for name in names:
        request.headers[name] = headers[name]
    request.context['timestamp'] = headers['x-amz-date']
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert headers['authorization'].endswith(signature), sent
    print(sent['path'])
";

#[test]
fn requests_for_amazon_opensearch_have_the_signature_that_amazons_own_library_makes() {
    let store = MockStore::start();
    let sent = Arc::new(Mutex::new(Vec::new()));
    let noted = sent.clone();
    let behind = store.url();
    let url = serve(move |request| {
        let http::Request { method, path, headers, body } = request;
        let body = String::from_utf8_lossy(body);
        noted.lock().unwrap().push(json!({"method": method, "path": path, "headers": headers, "body": body}));
        http::forward(request, &behind)
    });
    let rig = Rig::optimized();
    rig.pipeline(&format!(
        "sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{{name: out, elasticsearch: {{hosts: ['{url}'],
         index: 'é+logs-%F', aws: {{region: eu-west-1, credentials: {{accessKeyId: {{file: id}}, secretAccessKey: {{file: secret}}}}}}}}}}]"
    ));
    for (name, text) in [("id", "id"), ("secret", "secret"), ("a.log", "é\n"), ("check.py", BOTOCORE)] {
        rig.write(name, text);
    }
    rig.once("");
    rig.write("sent.json", json!(*sent.lock().unwrap()).to_string());
    let paths = rig.shell(&format!("{} check.py < sent.json", tools().join("objects/bin/python").display()));
    assert!(paths.contains("/_bulk?") && paths.contains("%C3%A9"), "{paths}");
}
