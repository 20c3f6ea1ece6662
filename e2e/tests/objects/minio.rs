use millrace_e2e::{Process, Rig, eventually, free_port, http, tools};
use serde_json::Value;
use std::process::Command;

const USER: &str = "millrace";
const PASSWORD: &str = "a-secret-key";

/// A real MinIO, a pipeline that writes to it, and DuckDB to read from it.
pub struct Minio {
    pub rig: Rig,
    pub port: u16,
    pub process: Process,
}

impl Minio {
    pub fn start() -> Self {
        let rig = Rig::optimized();
        let port = free_port();
        let mut command = Command::new(tools().join("objects/bin/minio"));
        command.args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}"), "--certs-dir", "certs", "minio"]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_CALLHOME_ENABLE", "off"), ("MINIO_BROWSER", "off")]);
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)]).current_dir(rig.path("."));
        command.env("HOME", rig.path("."));
        let process = Process::start(command, &rig.path("minio-server"));
        eventually(60, || http::get(&format!("http://127.0.0.1:{port}/minio/health/cluster")));
        rig.write("id", USER);
        rig.write("secret", format!("{PASSWORD}\n"));
        Self { rig, port, process }
    }

    pub fn curl(&self, service: &str, arguments: &str, path: &str) -> String {
        self.rig.shell(&format!(
            "curl -fsS --noproxy '*' --aws-sigv4 aws:amz:us-east-1:{service} --user {USER}:{PASSWORD} {arguments} \
             'http://127.0.0.1:{}/{path}'",
            self.port
        ))
    }

    fn call(&self, method: &str, path: &str) -> String {
        self.curl("s3", &format!("-X {method} -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'"), path)
    }

    pub fn with_bucket(self) -> Self {
        self.call("PUT", "archive");
        self
    }

    /// Each key with its size, of the first thousand.
    pub fn objects(&self) -> Vec<(String, u64)> {
        let inside = |text: &str, tag: &str| {
            text.split_once(&format!("<{tag}>")).unwrap().1.split_once('<').unwrap().0.to_owned()
        };
        let listing = self.call("GET", "archive");
        listing.split("<Contents>").skip(1).map(|it| (inside(it, "Key"), inside(it, "Size").parse().unwrap())).collect()
    }

    /// A sink that writes here by way of `port`.
    pub fn sink(&self, name: &str, port: u16, fields: &str) -> String {
        format!(
            "{{name: {name}, s3: {{bucket: archive, endpoint: 'http://127.0.0.1:{port}', {fields},
              credentials: {{accessKeyId: {{file: id}}, secretAccessKey: {{file: secret}}}}}}}}"
        )
    }

    /// From `*.log`.
    pub fn pipeline(&self, transforms: &str, sinks: &[String]) {
        self.rig.pipeline(&format!(
            "sources: [{{name: app, file: {{paths: ['*.log']}}}}], transforms: [{transforms}], sinks: [{}]",
            sinks.join(", ")
        ));
    }

    /// The rows of a query over the views that `millrace export duckdb` makes.
    #[track_caller]
    pub fn query(&self, query: &str) -> Value {
        let views = self.rig.call("export duckdb -f pipeline.yaml", "").out;
        // The chain would ask a cloud's metadata service.
        let views = views.replace("PROVIDER credential_chain", &format!("KEY_ID '{USER}', SECRET '{PASSWORD}'"));
        self.rig.write("views.sql", format!("SET autoinstall_known_extensions = false; LOAD httpfs;\n{views}"));
        self.rig.write("query.sql", format!(".mode trash\n.read views.sql\n.mode json\n{query};"));
        // conda-forge builds the extension itself, so it lacks DuckDB's signature.
        let duckdb = tools().join("objects/bin/duckdb");
        let rows = self.rig.shell(&format!("env -i HOME=. {} -bail -unsigned < query.sql", duckdb.display()));
        serde_json::from_str(&rows).unwrap_or_else(|error| panic!("{error}: {rows}"))
    }
}
