use tokio_util::task::TaskTracker;

/// Runs a sink's file operations on threads of their own, since a disk can hang.
///
/// Such an operation cannot be cancelled, so the driver waits for it before the sink's successor starts.
#[derive(Clone, Default)]
pub struct DiskThreads(TaskTracker);

impl DiskThreads {
    pub async fn run<T: Send + 'static>(&self, operation: impl FnOnce() -> T + Send + 'static) -> T {
        match self.0.spawn_blocking(operation).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    pub async fn until_idle(&self) {
        self.0.close();
        self.0.wait().await;
    }
}
