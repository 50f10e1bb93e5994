package agent

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cellblock/cellblock/kernels"
)

// creditImage says which image ran a notebook. The notebook keeps its own kernel's
// name, which is how it opens at home, unless the caller chose another image over it.
func (s *Service) creditImage(run *NotebookRun, view kernels.View) {
	n := run.Notebook
	name, language := n.Kernel()
	own := n.Kernelspec()
	s.nameKernel(n, view)
	if run.Image = view.KernelName; name == "" {
		return
	}
	spec, err := s.kernels.Spec(view.Tenant, name)
	isUnknown := errors.Is(err, kernels.ErrNotFound)
	if isUnknown {
		run.Note = fmt.Sprintf("No image has the notebook's kernel, %.80q. It ran on the image %q.", name, run.Image)
	}
	if spec.Name == run.Image || (isUnknown && (language == "" || strings.EqualFold(language, view.Language))) {
		n.RestoreKernelspec(own)
	}
}
