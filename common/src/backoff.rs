use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);

/// Waits that double up to a cap, each shortened at random so that many clients do not return together.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    pub cap: Duration,
}

impl Backoff {
    pub fn up_to(cap: Duration) -> Self {
        Self { next: FIRST, cap }
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }

    pub fn step(&mut self) -> Duration {
        let wait = self.next.min(self.cap);
        self.next = wait * 2;
        jittered(wait)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.step()).await;
    }
}

/// Between half of `wait` and all of it.
pub fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(0.5 + fastrand::f64() / 2.0)
}
