mod following;
mod mock;
mod resuming;
