package audit

// Image is the type of a tenant's change to its images. It uses Action (build, tag or delete), Name (the
// image), Outcome, Duration and Detail.
const Image Type = "image"
