// The camera's frames, and plain words for why there are none.
import { nextPaint } from "./view.mjs";

const CAMERA_LOST = "The camera was unplugged, or switched off. Connect it, and press Camera again.";
const CAMERA_FAILURES = {
  NotAllowedError: "This page is not allowed to use the camera. Allow it in the browser's settings for this site, and press Camera again.",
  NotFoundError: "No camera was found. Connect one, or choose a photo.",
  NotReadableError: "The camera could not be started. Close any other program that uses it, and press Camera again.",
};

async function openCamera() {
  if (!navigator.mediaDevices) throw new Error("A browser allows the camera only on https or on localhost.");
  try {
    return await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  } catch (error) {
    throw new Error(CAMERA_FAILURES[error.name] ?? `The camera could not be started (${error.message || error.name}).`);
  }
}

/** Yields a video that shows the newest frame, until the signal aborts. Calls `onWaiting` while there is no picture. */
export async function* cameraFrames(signal, onWaiting) {
  onWaiting();
  const stream = await openCamera();
  const [track] = stream.getVideoTracks();
  const video = Object.assign(document.createElement("video"), { srcObject: stream, muted: true, playsInline: true });
  let failure = null;
  track.onended = () => (failure = CAMERA_LOST);
  signal.addEventListener("abort", () => track.stop()); // at once, even in the middle of a slow answer
  // Not awaited: it never settles for a camera that is lost before its first frame.
  video.play().catch(() => (failure ??= CAMERA_FAILURES.NotReadableError));
  try {
    while (!signal.aborted) {
      if (failure || !stream.active) throw new Error(failure ?? CAMERA_LOST);
      if (track.muted || !video.videoWidth || video.readyState < video.HAVE_CURRENT_DATA) onWaiting();
      else yield video;
      await nextPaint();
    }
  } finally {
    track.stop();
  }
}
